/* Built twice with hidden visibility, to stand for two unrelated libraries in one process. */
#include "../support/resources.h"

#define EXPORTED __attribute__((visibility("default")))

EXPORTED void set_a_pool(void) {
  weir_any_resource* pool = make_pool(WEIR_UNLIMITED, WEIR_BACKING_AUTO, false);
  CHECK_OK(weir_current_resource_set(0, weir_any_resource_ref(pool)));
  weir_any_resource_release(pool);
}

EXPORTED void allocate_a_block(void) {
  weir_any_resource* current = NULL;
  void* block = NULL;
  CHECK_OK(weir_current_resource_get(0, &current));
  CHECK_OK(weir_allocate(weir_any_resource_ref(current), NULL, 4096, 0, &block));
  weir_any_resource_release(current);
}

EXPORTED void expect_two_blocks(void) {
  weir_any_resource* current = NULL;
  CHECK_OK(weir_current_resource_get(0, &current));
  CHECK_EQUAL(statistics_of(weir_any_resource_ref(current)).live_bytes, 2 * 4096);
  weir_any_resource_release(current);
}
