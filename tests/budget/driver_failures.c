/* Fails each driver call of a round through every tier in turn, once and then from there on.
 * Whatever succeeds, the data is whole and nothing leaks. */
#include "budget.h"

enum { COUNT = 3, BYTES = 8192 };

static weir_buffer_resource* br;
static weir_stream first, second;
static weir_spillable* all[COUNT];

static void use(const weir_spillable* spillable, int* held) {
  void* data = NULL;
  if (weir_spillable_acquire(spillable, second, &data) != WEIR_OK) return;
  *held += weir_spillable_give_back(spillable, second) != WEIR_OK;
}

/* The device and the host hold one buffer each, so these calls make every kind of move. */
static void on_this_thread(int* held) {
  spill(br, 2 * BYTES);
  use(all[1], &held[1]);
  use(all[0], &held[0]);
  weir_spillable_spill(all[0]);
}

/* The pause lets the BufferResource's thread begin, so that `wait` seldom has to. */
static void in_the_background(int* held) {
  for (int i = 0; i < 2 * COUNT; ++i) {
    const weir_spillable* spillable = all[i % COUNT];
    (i < COUNT ? weir_spillable_spill_async : weir_spillable_prefetch)(spillable);
    pause_ms(1);
    weir_spillable_wait(spillable);
    if (i >= COUNT) use(spillable, &held[i % COUNT]);
  }
}

/* A NULL function stands for every call of this thread. */
static void nothing_is_lost(void (*moves)(int*), const char* function, uint64_t failures) {
  void (*fail)(const char*, uint64_t, uint64_t, int);
  SIM_CONTROL(fail, "weir_sim_fail");
  for (uint64_t call = 0;; ++call) {
    const uint64_t injected = sim_get("injected");
    int held[COUNT] = {0};
    for (int i = 0; i < COUNT; ++i) all[i] = make_spillable_of(br, BYTES, first, i, 0);
    fail(function, call, failures, 999);
    moves(held);
    sim_stop_failing();
    for (int i = 0; i < COUNT; ++i) {
      if (held[i]) CHECK_OK(weir_spillable_give_back(all[i], second));
    }
    for (int i = 0; i < COUNT; ++i) {
      verify(all[i], first, i);
      weir_spillable_destroy(all[i]);
    }
    CHECK_EQUAL(kit_wrong_words(), 0);
    check_nothing_is_left(br);
    if (sim_get("injected") == injected) return CHECK(call > 0);
  }
}

static void a_failure_while_the_disk_tier_is_made_leaks_nothing(void) {
  const char *key = "spill_directory", *value = ".";
  weir_any_resource* device = made(make_device);
  for (uint64_t call = 0, injected = sim_get("injected");; ++call) {
    const uint64_t pinned = sim_get("pinned_bytes"), streams = sim_get("streams");
    sim_fail_once(NULL, call);
    const weir_status status = weir_buffer_resource_from_options(REF(device), &key, &value, 1, &br);
    sim_stop_failing();
    weir_buffer_resource_release(br);
    CHECK(sim_get("pinned_bytes") == pinned && sim_get("streams") == streams);
    if (sim_get("injected") == injected++) {
      CHECK_OK(status);
      break;
    }
  }
  weir_any_resource_release(device);
}

int main(void) {
  const char* const functions[] = {"cuMemcpyAsync", "cuEventCreate", "cuEventRecord",
                                   "cuStreamGetId", "cuStreamSynchronize"};
  kit_init();
  if (!only_simulated()) return KIT_SKIPPED;
  first = kit_stream_create();
  second = kit_stream_create();
  RUN(a_failure_while_the_disk_tier_is_made_leaks_nothing());
  for (int pinned = 0; pinned < 2; ++pinned) {
    br = MAKE_BUDGET_WITH("spill_device_limit", "8KiB", "spill_host_limit", "8KiB",
                          "spill_directory", ".", "pinned_memory", pinned ? "on" : "off",
                          "periodic_spill_check", "off");
    RUN(nothing_is_lost(on_this_thread, NULL, 1));
    RUN(nothing_is_lost(on_this_thread, NULL, UINT64_MAX));
    for (size_t i = 0; i < sizeof functions / sizeof *functions; ++i) {
      RUN(nothing_is_lost(in_the_background, functions[i], 1));
    }
    finish(br);
  }
  return 0;
}
