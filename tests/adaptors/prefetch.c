#include "pools.h"

static weir_any_resource *managed, *prefetching;

static uint64_t simulated_prefetches(void) {
  uint64_t (*calls)(const char*);
  FIND_CONTROL(calls, "weir_sim_calls");
  return calls("cuMemPrefetchAsync");
}

/* A GPU says where the block was last sent. The simulator counts the calls. */
static bool is_prefetched(const weir_any_resource* resource, kit_stream stream) {
  enum { LAST_PREFETCH_LOCATION = 4 };
  const uint64_t before = kit_is_simulated() ? simulated_prefetches() : 0;
  void* block = NULL;
  int location = -1;
  CHECK_OK(stream ? weir_allocate(ref_of(resource), stream, 4 * MIB, 0, &block)
                  : weir_allocate_sync(ref_of(resource), 4 * MIB, 0, &block));
  if (stream) kit_synchronize(stream);
  if (!kit_is_simulated()) {
    KIT_CALL(cuMemRangeGetAttribute, (void*, size_t, int, void*, size_t),
             (&location, sizeof location, LAST_PREFETCH_LOCATION, block, 4 * MIB));
  }
  give(resource, block, 4 * MIB);
  return kit_is_simulated() ? simulated_prefetches() == before + 1 : location == 0;
}

static void new_managed_blocks_are_prefetched(void) {
  kit_stream stream = kit_stream_create();
  CHECK(!is_prefetched(managed, stream));
  CHECK(is_prefetched(prefetching, stream));
  CHECK(is_prefetched(prefetching, NULL));
  kit_stream_destroy(stream);
}

static void prefetching_memory_that_is_not_managed_is_harmless(void) {
  weir_status (*const makers[])(const weir_pool_properties*, weir_any_resource**) = {
      weir_device_pool_create, weir_pinned_pool_create, weir_driver_pool_create};
  for (int i = 0; i < 3; ++i) {
    weir_any_resource *pool = NULL, *adaptor = NULL;
    void* block = NULL;
    CHECK_OK(makers[i](NULL, &pool));
    CHECK_OK(weir_prefetch_adaptor_create(ref_of(pool), &adaptor));
    CHECK_OK(weir_allocate(ref_of(adaptor), NULL, MIB, 0, &block));
    CHECK_OK(weir_deallocate(ref_of(adaptor), NULL, block, MIB, 0));
    give(adaptor, take(adaptor, MIB), MIB);
    weir_any_resource_release(adaptor);
    weir_any_resource_release(pool);
  }
}

static void a_failed_prefetch_is_reported_and_leaks_nothing(void) {
  enum { ILLEGAL_ADDRESS = 700 };
  void (*fail)(const char*, uint64_t, uint64_t, int);
  uint64_t (*get)(const char*);
  FIND_CONTROL(fail, "weir_sim_fail");
  FIND_CONTROL(get, "weir_sim_get");
  const uint64_t allocations = get("allocations");
  fail("cuMemPrefetchAsync", 0, 1, ILLEGAL_ADDRESS);
  CHECK_EQUAL(refusal(prefetching, MIB), WEIR_ERROR_CUDA);
  CHECK_MESSAGE_HAS("cuMemPrefetchAsync");
  CHECK_EQUAL(get("allocations"), allocations);
}

int main(void) {
  enum { CONCURRENT_MANAGED_ACCESS = 89 };
  int concurrent = 0;
  skip_without_driver();
  kit_init();
  KIT_CALL(cuDeviceGetAttribute, (int*, int, int), (&concurrent, CONCURRENT_MANAGED_ACCESS, 0));
  if (!concurrent) skip("the device has no concurrent managed access");
  CHECK_OK(weir_managed_resource_create(0, &managed));
  CHECK_OK(weir_prefetch_adaptor_create(ref_of(managed), &prefetching));
  RUN(new_managed_blocks_are_prefetched());
  if (kit_is_simulated()) RUN(a_failed_prefetch_is_reported_and_leaks_nothing());
  RUN(prefetching_memory_that_is_not_managed_is_harmless());
  weir_any_resource_release(prefetching);
  weir_any_resource_release(managed);
  return 0;
}
