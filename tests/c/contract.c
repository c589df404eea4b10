/* What every resource promises, from C99 with no CUDA header. Built once for the resources that
 * need no driver, and once for all of them. */
#include "resources.h"

static weir_any_resource* make(const resource_kind* kind) {
  weir_any_resource* resource = NULL;
  CHECK_OK(kind->make(&resource));
  return resource;
}

static void properties_say_who_can_reach_the_memory(const resource_kind* kind,
                                                    weir_resource_ref ref) {
  const char* const needed[] = {WEIR_PROPERTY_STREAM_ORDERED, WEIR_PROPERTY_HOST_ACCESSIBLE};
  weir_resource_ref narrowed;
  CHECK_EQUAL(weir_resource_has_property(ref, WEIR_PROPERTY_HOST_ACCESSIBLE), kind->on_host);
  CHECK_EQUAL(weir_resource_has_property(ref, WEIR_PROPERTY_DEVICE_ACCESSIBLE), kind->on_device);
  if (kind->on_host) {
    CHECK_OK(weir_resource_ref_narrow(ref, needed, 2, &narrowed));
    CHECK(weir_resource_equal(ref, narrowed));
  } else {
    CHECK_EQUAL(weir_resource_ref_narrow(ref, needed, 2, &narrowed), WEIR_ERROR_MISSING_PROPERTY);
    CHECK_MESSAGE_HAS(WEIR_PROPERTY_HOST_ACCESSIBLE);
  }
}

static void live_blocks_are_aligned_and_apart(const resource_kind* kind, weir_resource_ref ref) {
  enum { COUNT = 6 };
  const size_t sizes[COUNT] = {1, 255, 4097, 3 * MIB + 1, 8, 1000};
  const size_t alignments[COUNT] = {0, 1, 512, 4096, 2 * MIB, 64 * KIB};
  void* blocks[COUNT];
  for (int i = 0; i < COUNT; ++i) {
    CHECK_OK(i % 2 ? weir_allocate(ref, NULL, sizes[i], alignments[i], &blocks[i])
                   : weir_allocate_sync(ref, sizes[i], alignments[i], &blocks[i]));
    const uintptr_t start = (uintptr_t)blocks[i];
    CHECK(start != 0);
    CHECK_EQUAL(start % (alignments[i] ? alignments[i] : 256), 0);
    for (int j = 0; j < i; ++j) {
      const uintptr_t other = (uintptr_t)blocks[j];
      CHECK(start + sizes[i] <= other || other + sizes[j] <= start);
    }
    if (kind->on_host) memset(blocks[i], i, sizes[i]);
  }
  for (int i = 0; i < COUNT; ++i) {
    if (kind->on_host) CHECK_EQUAL(((char*)blocks[i])[sizes[i] - 1], i);
    CHECK_OK(i % 4 ? weir_deallocate(ref, NULL, blocks[i], sizes[i], alignments[i])
                   : weir_deallocate_sync(ref, blocks[i], sizes[i], alignments[i]));
  }
}

static void zero_bytes_is_null_and_succeeds(weir_resource_ref ref) {
  void* block = &block;
  CHECK_OK(weir_allocate(ref, NULL, 0, 0, &block));
  CHECK(block == NULL);
  CHECK_OK(weir_deallocate(ref, NULL, NULL, 0, 0));
}

static void a_refused_call_leaves_the_resource_usable(weir_resource_ref ref) {
  void* block = &block;
  CHECK(weir_allocate(ref, NULL, (size_t)-4, 0, &block) != WEIR_OK);
  CHECK(block == NULL);
  CHECK_EQUAL(weir_allocate(ref, NULL, 8, 48, &block), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(weir_allocate(ref, NULL, 8, 4 * MIB, &block), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(weir_allocate(ref, NULL, 8, 0, NULL), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_OK(weir_allocate(ref, NULL, 8, 0, &block));
  CHECK_OK(weir_deallocate(ref, NULL, block, 8, 0));
}

static void equal_resources_free_each_others_memory(const resource_kind* kind,
                                                    weir_resource_ref ref) {
  weir_any_resource* twin = make(kind);
  const weir_resource_ref other = weir_any_resource_ref(twin);
  CHECK(weir_resource_equal(ref, ref));
  CHECK_EQUAL(weir_resource_equal(ref, other), kind->all_equal);
  CHECK_EQUAL(weir_resource_equal(other, ref), kind->all_equal);
  if (kind->all_equal) {
    void* block = NULL;
    CHECK_OK(weir_allocate(ref, NULL, 4096, 0, &block));
    CHECK_OK(weir_deallocate(other, NULL, block, 4096, 0));
  }
  weir_any_resource_release(twin);
}

static void a_ref_is_valid_while_any_owner_lives(const resource_kind* kind) {
  weir_any_resource* first = make(kind);
  weir_any_resource* clone = NULL;
  weir_any_resource* promoted = NULL;
  const weir_resource_ref ref = weir_any_resource_ref(first);
  void* block = NULL;
  CHECK_OK(weir_allocate_sync(ref, 4096, 0, &block));
  CHECK_OK(weir_any_resource_clone(first, &clone));
  weir_any_resource_release(first);
  CHECK(weir_resource_equal(ref, weir_any_resource_ref(clone)));
  CHECK_OK(weir_resource_ref_promote(ref, &promoted));
  weir_any_resource_release(clone);
  CHECK(weir_resource_equal(ref, weir_any_resource_ref(promoted)));
  CHECK_OK(weir_deallocate_sync(ref, block, 4096, 0));
  weir_any_resource_release(promoted);
}

int main(void) {
#ifdef WITH_DRIVER
  const bool with_driver = true;
  skip_without_driver();
#else
  const bool with_driver = false;
#endif
  CHECK_EQUAL(weir_version(), WEIR_VERSION);
  for (const resource_kind* kind = resource_kinds; kind < resource_kinds + RESOURCE_KIND_COUNT;
       ++kind) {
    if (kind->on_device && !with_driver) continue;
    printf("== %s\n", kind->name);
    weir_any_resource* resource = make(kind);
    const weir_resource_ref ref = weir_any_resource_ref(resource);
    RUN(properties_say_who_can_reach_the_memory(kind, ref));
    RUN(live_blocks_are_aligned_and_apart(kind, ref));
    RUN(zero_bytes_is_null_and_succeeds(ref));
    RUN(a_refused_call_leaves_the_resource_usable(ref));
    RUN(equal_resources_free_each_others_memory(kind, ref));
    RUN(a_ref_is_valid_while_any_owner_lives(kind));
    weir_any_resource_release(resource);
  }
  return 0;
}
