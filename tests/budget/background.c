/* Prefetches, spills that do not block, and the threads behind them. */
#include <glob.h>

#include "budget.h"

static weir_stream first, second;

static void a_spill_in_the_background_waits_for_the_kernel_and_the_caller_does_not(int features) {
  weir_buffer_resource* br = make_budget(INT64_MAX, features);
  weir_spillable* all[] = {make_spillable(br, first, 9, 0), make_spillable(br, second, 1, 0)};
  /* Pinning may wait for the device, so the pool is grown first. */
  CHECK_EQUAL(spill(br, 2 * MIB), 2 * MIB);
  verify(all[1], second, 1);
  kit_synchronize(second);
  void* data = acquire(all[0], first);
  const kit_gate gate = kit_gate_close(first);
  kit_fill(first, data, MIB, 0, 0);
  CHECK_BAD_STATE(weir_spillable_spill_async(all[0]));
  CHECK_OK(weir_spillable_give_back(all[0], first));
  for (int i = 0; i < 2; ++i) CHECK_OK(weir_spillable_spill_async(all[i]));
  CHECK_SOON(location_of(all[1]) != DEVICE);
  CHECK_OK(weir_spillable_wait(all[1]));
  CHECK_EQUAL(location_of(all[0]), DEVICE);
  kit_gate_open(gate);
  CHECK_SOON(location_of(all[0]) != DEVICE && balance_of(br, DEVICE).in_flight == 0);
  verify_and_finish(br, all, 2, second);
}

static void an_acquisition_cancels_a_spill_that_has_not_begun(void) {
  weir_buffer_resource* br = make_budget(INT64_MAX, 0);
  weir_spillable* spillable = make_spillable(br, first, 0, 0);
  void* data = acquire(spillable, first);
  const kit_gate gate = kit_gate_close(first);
  CHECK_OK(weir_spillable_give_back(spillable, first));
  CHECK_OK(weir_spillable_spill_async(spillable));
  CHECK(acquire(spillable, second) == data);
  CHECK_OK(weir_spillable_give_back(spillable, second));
  kit_gate_open(gate);
  CHECK_OK(weir_spillable_wait(spillable));
  CHECK_EQUAL(location_of(spillable), DEVICE);
  verify_and_finish(br, &spillable, 1, first);
}

static void a_prefetch_makes_room_and_is_copied_beside_a_busy_stream(int features) {
  weir_buffer_resource* br = make_budget(MIB, features);
  weir_spillable* all[] = {make_spillable(br, second, 0, 0), make_spillable(br, second, 1, 0)};
  CHECK_OK(weir_spillable_spill(all[0]));
  const kit_gate gate = kit_gate_close(first);
  CHECK_OK(weir_spillable_prefetch(all[0]));
  CHECK_SOON(location_of(all[0]) == DEVICE);
  CHECK_OK(weir_spillable_wait(all[0]));
  CHECK(location_of(all[1]) != DEVICE && balance_of(br, DEVICE).live == MIB);
  verify(all[0], first, 0);
  kit_gate_open(gate);
  verify_and_finish(br, all, 2, first);
}

static void prefetches_come_in_order_and_do_not_push_each_other_out(void) {
  enum { COUNT = 6 };
  weir_buffer_resource* br = make_budget(2 * MIB, WITH_PINNED);
  weir_spillable* all[COUNT];
  for (int i = 0; i < COUNT; ++i) all[i] = make_spillable(br, first, i, 0);
  CHECK_EQUAL(spill(br, COUNT * MIB), COUNT * MIB);
  for (int i = 0; i < COUNT; ++i) CHECK_OK(weir_spillable_prefetch(all[i]));
  for (int next = 0; next + 1 < COUNT; ++next) {
    CHECK_SOON(location_of(all[next + 1]) == DEVICE);
    pause_ms(2);
    for (int i = 0; i < COUNT; ++i) {
      CHECK_EQUAL(location_of(all[i]) == DEVICE, i == next || i == next + 1);
    }
    verify(all[next], first, next);
  }
  verify_and_finish(br, all, COUNT, first);
}

static void a_prefetch_that_cannot_fit_leaves_the_buffer_where_it_is(void) {
  weir_buffer_resource* br = make_budget(MIB - 1, 0);
  weir_spillable* all[] = {make_spillable(br, first, 0, 0), make_spillable(br, first, 1, 0)};
  CHECK_OK(weir_spillable_spill(all[0]));
  CHECK_NO_MEMORY(weir_spillable_prefetch(all[0]));
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, MIB));
  acquire(all[1], first);
  for (int i = 0; i < 2; ++i) CHECK_OK(weir_spillable_prefetch(all[i]));
  CHECK_NO_MEMORY(weir_spillable_wait(all[0]));
  CHECK_EQUAL(location_of(all[0]), HOST);
  CHECK_OK(weir_spillable_give_back(all[1], first));
  verify_and_finish(br, all, 2, first);
}

static void a_buffer_may_be_destroyed_or_taken_back_at_any_point_of_a_move(int features) {
  weir_buffer_resource* br = make_budget(INT64_MAX, features);
  for (int round = 0; round < 200; ++round) {
    weir_spillable* spillable = make_spillable_of(br, 4 * KIB, first, round, 0);
    const struct timespec moment = {0, round * 1500};
    weir_buffer* buffer = NULL;
    if (round % 2) CHECK_OK(weir_spillable_spill(spillable));
    kit_synchronize(first);
    CHECK_OK((round % 2 ? weir_spillable_prefetch : weir_spillable_spill_async)(spillable));
    nanosleep(&moment, NULL);
    if (round % 3) {
      uint32_t word = 0;
      CHECK_OK(weir_spillable_into_buffer(spillable, first, &buffer));
      CHECK_OK(weir_buffer_read(buffer, 0, &word, sizeof word));
      CHECK_OK(weir_buffer_wait(buffer));
      CHECK_EQUAL(word, round);
      weir_buffer_destroy(buffer);
    } else {
      weir_spillable_destroy(spillable);
    }
    check_nothing_is_left(br);
  }
  finish(br);
}

/* How often the BufferResource's threads have gone to sleep. */
static long naps(void) {
  glob_t tasks;
  long total = 0;
  CHECK_EQUAL(glob("/proc/self/task/*/status", 0, NULL, &tasks), 0);
  for (size_t i = 0; i < tasks.gl_pathc; ++i) {
    FILE* file = fopen(tasks.gl_pathv[i], "r");
    char line[256];
    long count;
    bool is_ours = false;
    while (file && fgets(line, sizeof line, file)) {
      is_ours |= strstr(line, "\tweir-spill") || strstr(line, "\tweir-move");
      if (is_ours && sscanf(line, "voluntary_ctxt_switches: %ld", &count) == 1) total += count;
    }
    if (file) fclose(file);
  }
  globfree(&tasks);
  return total;
}

/* A check every millisecond would never allow this. */
static void await_a_quiet_spell(void) {
  long before = -1;
  for (int tries = 0; tries < 600 && naps() != before; ++tries) {
    before = naps();
    pause_ms(50);
  }
  CHECK(before > 0 && naps() <= before + 4);
}

static void idle_and_stuck_threads_sleep_and_still_notice_room(void) {
  enum { COUNT = 500 };
  weir_buffer_resource* br = MAKE_BUDGET_WITH("statistics", "on", "spill_host_limit", "4KiB");
  weir_spillable* all[COUNT];
  for (int i = 0; i < COUNT; ++i) all[i] = make_spillable_of(br, 4 * KIB, first, i, 0);
  CHECK_OK(weir_spillable_spill_async(all[0]));
  CHECK_OK(weir_spillable_wait(all[0]));
  kit_synchronize(first);
  await_a_quiet_spell();

  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, 4 * KIB));
  CHECK_OK(weir_spillable_prefetch(all[0]));
  CHECK_SOON(figure_of(br, "spill-failures").count > 0);
  await_a_quiet_spell();
  const uint64_t failures = figure_of(br, "spill-failures").count;
  CHECK_EQUAL(spill(br, MIB), 0);
  CHECK(figure_of(br, "spill-failures").count - failures < COUNT / 2);

  CHECK_OK(weir_buffer_resource_set_limit(br, HOST, INT64_MAX));
  CHECK_SOON(location_of(all[0]) == DEVICE && balance_of(br, DEVICE).live == 4 * KIB);
  verify_and_finish(br, all, COUNT, first);
}

int main(void) {
  kit_init();
  first = kit_stream_create();
  second = kit_stream_create();
  for (int features = 0; features <= WITH_PINNED; ++features) {
    RUN(a_spill_in_the_background_waits_for_the_kernel_and_the_caller_does_not(features));
    RUN(a_prefetch_makes_room_and_is_copied_beside_a_busy_stream(features));
    RUN(a_buffer_may_be_destroyed_or_taken_back_at_any_point_of_a_move(features));
  }
  RUN(an_acquisition_cancels_a_spill_that_has_not_begun());
  RUN(prefetches_come_in_order_and_do_not_push_each_other_out());
  RUN(a_prefetch_that_cannot_fit_leaves_the_buffer_where_it_is());
  RUN(idle_and_stuck_threads_sleep_and_still_notice_room());
  return 0;
}
