/* Does not link Weir itself. It loads two plug-ins privately, the second after the first has gone,
 * and they must still find one current resource. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void* found(void* handle) {
  if (handle == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  return handle;
}

static void call(void* plugin, const char* name) { ((void (*)(void))found(dlsym(plugin, name)))(); }

int main(int count, char** arguments) {
  if (count != 3) return 2;
  void* first = found(dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL));
  call(first, "set_a_pool");
  call(first, "allocate_a_block");
  dlclose(first);

  void* second = found(dlopen(arguments[2], RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND));
  call(second, "allocate_a_block");
  call(second, "expect_two_blocks");
  return 0;
}
