/* A toolkit's stubs folder comes first on LD_LIBRARY_PATH, and Weir is the first to use CUDA. */
#include "fixtures.h"

int main(void) {
  weir_any_resource* pool = NULL;
  const weir_status status = weir_device_pool_create(NULL, &pool);
  if (!kit_symbol("cuInit")) skip("there is no driver");
  CHECK_OK(status);
  kit_init();
  CHECK(dlopen("libcuda.so", RTLD_LAZY) != NULL); /* The stub was within reach. */
  weir_any_resource_release(pool);
  return 0;
}
