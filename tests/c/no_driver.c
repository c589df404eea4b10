/* With no driver, or no visible GPU, host memory works and everything else says why it cannot. */
#include "resources.h"

int main(void) {
  weir_status (*const need_a_gpu[])(weir_any_resource**) = {weir_pinned_resource_create,
                                                            make_device,
                                                            make_managed,
                                                            make_driver_pool,
                                                            make_device_pool,
                                                            make_pinned_pool};
  weir_any_resource* resource = NULL;
  void* block = NULL;

  for (size_t i = 0; i < sizeof need_a_gpu / sizeof need_a_gpu[0]; ++i) {
    CHECK_EQUAL(need_a_gpu[i](&resource), WEIR_ERROR_NO_DRIVER);
    CHECK(resource == NULL);
    CHECK_MESSAGE_HAS("driver");
  }
  CHECK_EQUAL(weir_current_resource_get(0, &resource), WEIR_ERROR_NO_DRIVER);

  CHECK_OK(weir_host_resource_create(&resource));
  CHECK_OK(weir_allocate(weir_any_resource_ref(resource), NULL, 64, 0, &block));
  memset(block, 1, 64);
  CHECK_OK(weir_deallocate(weir_any_resource_ref(resource), NULL, block, 64, 0));
  weir_any_resource_release(resource);
  return 0;
}
