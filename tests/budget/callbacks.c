/* A callback that holds the device resource's lock, and uses a buffer that another thread is moving
 * and so needs that lock for. */
#include "budget.h"

static weir_buffer_resource* br;
static weir_stream stream;
static weir_spillable* spillable;
static void (*meddle)(void);

static weir_status on_failure(void* unused, size_t bytes, size_t attempt, int32_t* retry) {
  (void)unused, (void)bytes, (void)attempt;
  meddle();
  *retry = 0;
  return WEIR_OK;
}

static void let_a_spill_reach_the_lock(void) {
  CHECK_OK(weir_spillable_spill_async(spillable));
  CHECK_SOON(location_of(spillable) != DEVICE);
}

static void let_a_prefetch_reach_the_lock(void) {
  CHECK_OK(weir_spillable_prefetch(spillable));
  CHECK_SOON(balance_of(br, DEVICE).reserved == MIB);
}

static void destroy(void) {
  weir_spillable_destroy(spillable);
  spillable = NULL;
}

static void destroy_during_a_spill(void) { let_a_spill_reach_the_lock(), destroy(); }

static void destroy_during_a_prefetch(void) { let_a_prefetch_reach_the_lock(), destroy(); }

static void acquire_during_a_spill(void) {
  let_a_spill_reach_the_lock(), verify(spillable, stream, 0);
}

static void acquire_during_a_prefetch(void) {
  let_a_prefetch_reach_the_lock();
  verify(spillable, stream, 0);
}

static void spill_during_a_prefetch(void) {
  let_a_prefetch_reach_the_lock();
  CHECK_OK(weir_spillable_spill(spillable));
}

/* Unless the failing call goes through the BufferResource, that cannot know it is in a callback. */
static void both_finish(void (*meddling)(void), bool starts_spilled, bool through_budget) {
  weir_any_resource* pool = make_pool(8 * MIB, WEIR_BACKING_AUTO, false);
  weir_any_resource *calling = NULL, *locked = NULL;
  weir_pool_properties* pinned = NULL;
  void* block = NULL;
  CHECK_OK(weir_failure_callback_adaptor_create(REF(pool), 1, on_failure, NULL, NULL, &calling));
  CHECK_OK(weir_lock_adaptor_create(REF(calling), &locked));
  CHECK_OK(weir_pool_properties_create(&pinned));
  CHECK_OK(weir_buffer_resource_create(REF(locked), pinned, -1, 1, NULL, &br));
  weir_pool_properties_destroy(pinned);
  spillable = make_spillable(br, stream, 0, 0);
  if (starts_spilled) CHECK_OK(weir_spillable_spill(spillable));
  meddle = meddling;
  CHECK_NO_MEMORY(
      weir_allocate(through_budget ? DEVICE_REF(br) : REF(locked), stream, 9 * MIB, 0, &block));
  if (spillable) verify(spillable, stream, 0);
  destroy();
  CHECK_EQUAL(kit_wrong_words(), 0);
  CHECK_SOON(balance_of(br, DEVICE).available_for_reservation == 8 * MIB &&
             balance_of(br, PINNED).live == 0);
  finish(br);
  weir_any_resource_release(locked);
  weir_any_resource_release(calling);
  weir_any_resource_release(pool);
}

int main(void) {
  kit_init();
  stream = kit_stream_create();
  RUN(both_finish(destroy_during_a_spill, false, true));
  RUN(both_finish(acquire_during_a_spill, false, true));
  RUN(both_finish(destroy_during_a_prefetch, true, true));
  RUN(both_finish(acquire_during_a_prefetch, true, true));
  RUN(both_finish(spill_during_a_prefetch, true, true));
  RUN(both_finish(destroy_during_a_spill, false, false));
  RUN(both_finish(acquire_during_a_prefetch, true, false));
  return 0;
}
