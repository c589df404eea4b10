/* The current resource owns what it is given, and can be reset or left in place at exit. */
#include "resources.h"

static bool current_equals(weir_resource_ref expected) {
  weir_any_resource* current = NULL;
  CHECK_OK(weir_current_resource_get(0, &current));
  const bool equal = weir_resource_equal(weir_any_resource_ref(current), expected);
  weir_any_resource_release(current);
  return equal;
}

/* Returns a ref to a pool that only the registry owns. */
static weir_resource_ref set_a_pool(void) {
  weir_any_resource* pool = make_pool(WEIR_UNLIMITED, WEIR_BACKING_AUTO, false);
  const weir_resource_ref ref = weir_any_resource_ref(pool);
  CHECK_OK(weir_current_resource_set(0, ref));
  weir_any_resource_release(pool);
  return ref;
}

int main(void) {
  const weir_resource_ref null_ref = {NULL, NULL};
  weir_any_resource* device = NULL;
  void* block = NULL;
  skip_without_driver();
  CHECK_OK(make_device(&device));
  CHECK(current_equals(weir_any_resource_ref(device)));

  CHECK(current_equals(set_a_pool()));
  CHECK_OK(weir_current_resource_reset(0));
  CHECK(current_equals(weir_any_resource_ref(device)));

  CHECK(current_equals(set_a_pool()));
  CHECK_OK(weir_current_resource_set(0, null_ref));
  CHECK(current_equals(weir_any_resource_ref(device)));
  weir_any_resource_release(device);

  CHECK_OK(weir_allocate(set_a_pool(), NULL, MIB, 0, &block));
  return 0;
}
