/* Makes one allocation through a driver that is linked, or else opened by the name that is given.
 */
#define _GNU_SOURCE
#include <weir_kit.h>

#ifdef LINKED
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void**, int), cuCtxSetCurrent(void*);
int cuMemAlloc_v2(void**, size_t), cuMemFree_v2(void*);
#define DRIVER(name, parameters) name
#else
static void* driver;
#define DRIVER(name, parameters) ((int(*) parameters)dlsym(driver, #name))
#endif

int main(int count, char** arguments) {
  void *context, *block;
  Dl_info file;
#ifndef LINKED
  /* With no driver loaded, none of its names exists. RTLD_NEXT starts right after the caller. */
  KIT_REQUIRE(!dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && dlerror());
  KIT_REQUIRE(dlsym(RTLD_NEXT, "dlsym") == dlsym(RTLD_DEFAULT, "dlsym"));
  KIT_REQUIRE(!dlopen("libweir.so.0", RTLD_LAZY | RTLD_NOLOAD));
  if (count == 1) return 0;
  driver = dlopen(arguments[1], RTLD_NOW);
  if (!driver) return KIT_SKIPPED;
  KIT_REQUIRE(!dlsym(driver, "cuNothingOfTheKind") && dlerror());
  KIT_REQUIRE(dlsym(driver, "cuMemAlloc_v2") && !dlerror());
#endif
  (void)count, (void)arguments;
  KIT_REQUIRE(DRIVER(cuInit, (unsigned))(0) == 0);
  KIT_REQUIRE(DRIVER(cuDevicePrimaryCtxRetain, (void**, int))(&context, 0) == 0);
  KIT_REQUIRE(DRIVER(cuCtxSetCurrent, (void*))(context) == 0);
  KIT_REQUIRE(DRIVER(cuMemAlloc_v2, (void**, size_t))(&block, 100) == 0);
  KIT_REQUIRE(DRIVER(cuMemFree_v2, (void*))(block) == 0);
  KIT_REQUIRE(dladdr(kit_symbol("cuDeviceGetName"), &file));
  puts(file.dli_fname);
  return 0;
}
