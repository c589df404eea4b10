/* What keeps a BufferResource alive, and how it ends. */
#include <dirent.h>

#include "budget.h"

static int destroyed;

static size_t spill_nothing(void* data, size_t bytes) {
  (void)data, (void)bytes;
  return 0;
}

static void note_destruction(void* data) {
  (void)data;
  ADD(destroyed, 1);
}

static int spill_threads(void) {
  DIR* tasks = opendir("/proc/self/task");
  int count = 0;
  for (struct dirent* task; (task = readdir(tasks));) {
    char text[300];
    snprintf(text, sizeof text, "/proc/self/task/%s/comm", task->d_name);
    FILE* file = fopen(text, "r");
    if (!file) continue;
    count += fgets(text, sizeof text, file) && strcmp(text, "weir-spill\n") == 0;
    fclose(file);
  }
  closedir(tasks);
  return count;
}

/* Its spill function's data is destroyed with it. */
static weir_buffer_resource* make_watched(void) {
  weir_buffer_resource* br = make_budget(INT64_MAX, WITH_PINNED | WITH_THREAD);
  destroyed = 0;
  add_function(br, -100, spill_nothing, NULL, note_destruction);
  CHECK_SOON(spill_threads() == 1);
  return br;
}

static void check_it_is_gone(void) {
  CHECK_EQUAL(LOAD(destroyed), 1);
  CHECK_SOON(spill_threads() == 0);
}

static void a_resource_keeps_its_buffer_resource_alive(weir_memory_type type) {
  weir_buffer_resource* br = make_watched();
  weir_any_resource* handle = NULL;
  CHECK_OK(weir_resource_ref_promote(ref_of(br, type), &handle));
  weir_buffer_resource_release(br);
  weir_buffer* first = make_buffer(REF(handle), NULL, 100);
  weir_any_resource_release(handle);
  weir_buffer* second = make_buffer(weir_buffer_memory_resource(first), NULL, 200);
  weir_buffer_destroy(first);
  fill_bytes(second, 1);
  CHECK(holds(second, 200, 1));
  CHECK(balance_of(br, type).live == 200 && destroyed == 0);
  weir_buffer_destroy(second);
  check_it_is_gone();
}

static void a_clone_a_reservation_and_a_spillable_keep_it_alive(void) {
  weir_buffer_resource* br = make_watched();
  weir_buffer_resource* clone = NULL;
  CHECK_OK(weir_buffer_resource_clone(br, &clone));
  weir_buffer_resource_release(br);
  weir_reservation* reservation = reserve(clone, DEVICE, 1);
  weir_buffer_resource_release(clone);
  weir_spillable* spillable =
      make_spillable(weir_reservation_buffer_resource(reservation), NULL, 1, 0);
  weir_reservation_destroy(reservation);
  CHECK_OK(weir_spillable_spill(spillable));
  CHECK_EQUAL(destroyed, 0);
  weir_spillable_destroy(spillable);
  check_it_is_gone();
}

static void nothing_of_the_drivers_is_left(void) {
  if (!only_simulated()) return;
  const char* const counters[] = {"streams", "events", "device_bytes", "pinned_bytes"};
  uint64_t before[4];
  for (int i = 0; i < 4; ++i) before[i] = sim_get(counters[i]);
  a_clone_a_reservation_and_a_spillable_keep_it_alive();
  for (int i = 0; i < 4; ++i) CHECK_SOON(sim_get(counters[i]) <= before[i]);
}

static size_t release_last_owner(void* br, size_t bytes) {
  weir_any_resource* handle = NULL;
  weir_buffer_resource_release(br);
  CHECK_BAD_STATE(weir_resource_ref_promote(DEVICE_REF(br), &handle));
  return bytes;
}

static void the_last_owner_may_go_inside_a_spill_on_demand(void) {
  weir_buffer_resource* br = make_watched();
  add_function(br, 0, release_last_owner, br, NULL);
  CHECK_EQUAL(spill(br, 5), 5);
  check_it_is_gone();
}

static void* victim;

static size_t free_victim(void* br, size_t bytes) {
  (void)bytes;
  CHECK_OK(weir_deallocate_sync(DEVICE_REF(br), victim, 2 * MIB, 0));
  return 2 * MIB;
}

static void the_last_owner_may_go_inside_a_failing_allocation(void) {
  weir_buffer_resource* br = make_watched();
  void* block = NULL;
  CHECK_OK(weir_pool_set_max_size(DEVICE_REF(br), 4 * MIB));
  CHECK_OK(weir_allocate_sync(DEVICE_REF(br), 2 * MIB, 0, &victim));
  add_function(br, 1, free_victim, br, NULL);
  add_function(br, 0, release_last_owner, br, NULL);
  CHECK_BAD_STATE(weir_allocate(DEVICE_REF(br), NULL, 3 * MIB, 0, &block));
  check_it_is_gone();
}

static size_t destroy_last_buffer(void* buffer, size_t bytes) {
  weir_buffer_destroy(buffer);
  return bytes;
}

static void the_last_owner_may_go_on_the_spill_thread(void) {
  weir_buffer_resource* br = make_watched();
  add_function(br, 0, destroy_last_buffer, make_buffer(DEVICE_REF(br), NULL, MIB), NULL);
  weir_buffer_resource_release(br);
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, 0));
  CHECK_SOON(spill_threads() == 0);
  check_it_is_gone();
}

static void try_to_own_again(void* br) {
  weir_buffer_resource* clone = NULL;
  weir_reservation* reservation = NULL;
  weir_buffer* buffer = NULL;
  uint64_t id;
  for (weir_memory_type type = DEVICE; type <= HOST; ++type) {
    CHECK_BAD_STATE(weir_buffer_create(ref_of(br, type), NULL, 1, 0, &buffer));
  }
  CHECK_BAD_STATE(weir_buffer_resource_clone(br, &clone));
  CHECK_BAD_STATE(weir_buffer_resource_reserve(br, HOST, 1, true, &reservation, NULL));
  CHECK_BAD_STATE(weir_buffer_resource_add_spill_function(br, 0, spill_nothing, NULL, NULL, &id));
  CHECK_MESSAGE_HAS("being destroyed");
  ADD(destroyed, 1);
}

static void promoting_during_destruction_is_an_error(void) {
  weir_buffer_resource* br = make_budget(0, WITH_PINNED);
  destroyed = 0;
  add_function(br, 0, spill_nothing, br, try_to_own_again);
  weir_buffer_resource_release(br);
  check_it_is_gone();
}

static int entered, removed;

static size_t remove_once_shutdown_has_begun(void* br, size_t bytes) {
  weir_buffer_resource* clone = NULL;
  ADD(entered, 1);
  while (weir_buffer_resource_clone(br, &clone) == WEIR_OK) {
    weir_buffer_resource_release(clone);
    pause_ms(1);
  }
  CHECK_OK(weir_buffer_resource_remove_spill_function(br, 0));
  CHECK_OK(weir_buffer_resource_remove_spill_function(br, 1));
  ADD(removed, 1);
  return bytes;
}

static void removing_a_function_during_shutdown_lets_both_finish(void) {
  weir_buffer_resource* br = make_watched();
  add_function(br, 0, remove_once_shutdown_has_begun, br, NULL);
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, -1));
  CHECK_SOON(LOAD(entered) == 1);
  weir_buffer_resource_release(br);
  CHECK_SOON(LOAD(removed) == 1 && spill_threads() == 0);
  check_it_is_gone();
}

static void pinned_memory_is_disabled_without_properties(void) {
  weir_buffer_resource* br = make_budget(0, 0);
  weir_reservation* reservation = NULL;
  weir_resource_ref ref;
  CHECK_INVALID(weir_buffer_resource_pinned_ref(br, &ref));
  CHECK_MESSAGE_HAS("disabled");
  CHECK(weir_buffer_resource_try_pinned_ref(br).vtable == NULL);
  CHECK_INVALID(weir_buffer_resource_reserve(br, PINNED, 1, true, &reservation, NULL));
  CHECK_EQUAL(balance_of(br, PINNED).available, 0);
  finish(br);
}

static void creation_refuses_what_it_cannot_give(void) {
  weir_any_resource* host = made(weir_host_resource_create);
  weir_any_resource* device = made(make_device);
  weir_pool_properties* pinned = NULL;
  weir_buffer_resource* br = NULL;
  bool supported = false;
  CHECK_EQUAL(weir_buffer_resource_create(REF(host), NULL, -1, 1, NULL, &br),
              WEIR_ERROR_MISSING_PROPERTY);
  CHECK_INVALID(weir_buffer_resource_create(REF(device), NULL, -1, 0, NULL, &br));
  CHECK_OK(weir_pool_properties_create(&pinned));
  CHECK_OK(weir_buffer_resource_supports_pinned(0, &supported));
  CHECK(supported);
  if (only_simulated()) {
    void (*set)(const char*, uint64_t);
    SIM_CONTROL(set, "weir_sim_set");
    set("host_mapping", 0);
    CHECK_EQUAL(weir_buffer_resource_create(REF(device), pinned, -1, 1, NULL, &br),
                WEIR_ERROR_UNSUPPORTED);
    set("host_mapping", 1);
  }
  weir_pool_properties_destroy(pinned);
  weir_any_resource_release(host);
  weir_any_resource_release(device);
}

static void a_host_block_is_credited_to_whoever_allocated_it(void) {
  weir_buffer_resource* a = make_budget(0, WITH_PINNED);
  weir_buffer_resource* b = make_budget(0, WITH_PINNED);
  weir_any_resource* plain = made(weir_host_resource_create);
  const weir_resource_ref hosts[] = {ref_of(a, HOST), ref_of(b, HOST), REF(plain)};
  for (int from = 0; from < 3; ++from) {
    for (int to = 0; to < 3; ++to) {
      void* block = NULL;
      CHECK(weir_resource_equal(hosts[from], hosts[to]));
      CHECK_OK(weir_allocate_sync(hosts[from], 100, 0, &block));
      CHECK_INVALID(weir_deallocate_sync(hosts[to], block, 99, 0));
      CHECK_EQUAL(balance_of(a, HOST).live, from == 0 ? 100 : 0);
      CHECK_OK(weir_deallocate(hosts[to], NULL, block, 100, 0));
      check_nothing_is_left(a);
      check_nothing_is_left(b);
    }
  }
  CHECK(weir_resource_equal(ref_of(a, PINNED), ref_of(a, PINNED)));
  CHECK(!weir_resource_equal(ref_of(a, PINNED), ref_of(b, PINNED)));
  CHECK(!weir_resource_equal(ref_of(a, HOST), ref_of(a, PINNED)));
  CHECK(!weir_resource_equal(DEVICE_REF(a), DEVICE_REF(b)));
  weir_any_resource_release(plain);
  finish(a);
  finish(b);
}

int main(void) {
  kit_init();
  RUN(a_resource_keeps_its_buffer_resource_alive(DEVICE));
  RUN(a_resource_keeps_its_buffer_resource_alive(PINNED));
  RUN(a_resource_keeps_its_buffer_resource_alive(HOST));
  RUN(a_clone_a_reservation_and_a_spillable_keep_it_alive());
  RUN(nothing_of_the_drivers_is_left());
  RUN(the_last_owner_may_go_inside_a_spill_on_demand());
  RUN(the_last_owner_may_go_inside_a_failing_allocation());
  RUN(the_last_owner_may_go_on_the_spill_thread());
  RUN(promoting_during_destruction_is_an_error());
  RUN(removing_a_function_during_shutdown_lets_both_finish());
  RUN(pinned_memory_is_disabled_without_properties());
  RUN(creation_refuses_what_it_cannot_give());
  RUN(a_host_block_is_credited_to_whoever_allocated_it());
  return 0;
}
