/* The device pool's limit, statistics and checks, as a C program sees them. */
#include "resources.h"

static void an_empty_pool_serves_its_whole_limit(size_t limit, weir_backing backing) {
  weir_any_resource* pool = make_pool(limit, backing, false);
  const weir_resource_ref ref = weir_any_resource_ref(pool);
  void* block = NULL;
  void* extra = NULL;
  CHECK_OK(weir_allocate(ref, NULL, limit / 2, 0, &block));
  CHECK_OK(weir_deallocate(ref, NULL, block, limit / 2, 0));
  CHECK_OK(weir_allocate(ref, NULL, limit, 0, &block));
  CHECK_EQUAL(weir_allocate(ref, NULL, 1, 0, &extra), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_OK(weir_deallocate(ref, NULL, block, limit, 0));
  CHECK_EQUAL(statistics_of(ref).peak_live_bytes, limit);
  weir_any_resource_release(pool);
}

static void a_wrong_free_is_refused_and_changes_nothing(weir_resource_ref ref) {
  void* block = NULL;
  CHECK_OK(weir_allocate(ref, NULL, 4000, 0, &block));
  CHECK_EQUAL(weir_deallocate(ref, NULL, block, 8000, 0), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(weir_deallocate(ref, NULL, (char*)block + 256, 4000, 0), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(weir_deallocate(ref, NULL, &block, 4000, 0), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(statistics_of(ref).live_bytes, 4096);
  CHECK_OK(weir_deallocate(ref, NULL, block, 4000, 0));
  CHECK_EQUAL(weir_deallocate(ref, NULL, block, 4000, 0), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(statistics_of(ref).live_bytes, 0);
}

static void trimming_an_idle_pool_gives_everything_back(weir_resource_ref ref) {
  void* block = NULL;
  size_t released = 0;
  CHECK_OK(weir_allocate_sync(ref, 100 * MIB, 0, &block));
  CHECK_OK(weir_deallocate_sync(ref, block, 100 * MIB, 0));
  const size_t held = statistics_of(ref).held_bytes;
  CHECK(held >= 100 * MIB);
  CHECK_OK(weir_pool_trim(ref, 0, &released));
  CHECK_EQUAL(released, held);
  CHECK_EQUAL(statistics_of(ref).held_bytes, 0);
}

int main(void) {
  skip_without_driver();
  for (weir_backing backing = WEIR_BACKING_MAPPED; backing <= WEIR_BACKING_SLABS; ++backing) {
    printf("== %s\n", backing == WEIR_BACKING_MAPPED ? "mapped" : "slabs");
    RUN(an_empty_pool_serves_its_whole_limit(1024, backing));
    RUN(an_empty_pool_serves_its_whole_limit(70 * MIB, backing));
    weir_any_resource* pool = make_pool(WEIR_UNLIMITED, backing, false);
    RUN(a_wrong_free_is_refused_and_changes_nothing(weir_any_resource_ref(pool)));
    RUN(trimming_an_idle_pool_gives_everything_back(weir_any_resource_ref(pool)));
    weir_any_resource_release(pool);
  }
  return 0;
}
