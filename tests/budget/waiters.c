/* Who gets room, and when, while several callers wait for it. */
#include <pthread.h>

#include "budget.h"

static weir_buffer_resource* br;
static weir_stream stream;

typedef struct {
  weir_memory_type type;
  size_t bytes;
  pthread_t thread;
  weir_reservation* room;
  int is_served;
} waiter;

static void* wait_for_room(void* data) {
  waiter* self = data;
  kit_init();
  CHECK_OK(weir_buffer_resource_reserve_waiting(br, self->type, self->bytes, UINT64_C(60000000000),
                                                false, &self->room, NULL));
  CHECK_EQUAL(weir_reservation_size(self->room), self->bytes);
  ADD(self->is_served, 1);
  return NULL;
}

static void* spill_for_room(void* data) {
  waiter* self = data;
  kit_init();
  CHECK_OK(weir_buffer_resource_reserve_and_spill(br, self->bytes, false, &self->room));
  ADD(self->is_served, 1);
  return NULL;
}

static void end(waiter* self) {
  pthread_join(self->thread, NULL);
  weir_reservation_destroy(self->room);
}

static size_t count_call(void* calls, size_t bytes) {
  (void)bytes;
  ADD(*(int*)calls, 1);
  return 0;
}

static void a_small_waiting_reservation_does_not_pass_a_large_one(void) {
  waiter large = {.type = DEVICE, .bytes = 80}, small = {.type = DEVICE, .bytes = 30};
  int calls = 0;
  br = make_budget(100, 0);
  weir_reservation* held = reserve(br, DEVICE, 50);
  add_function(br, 0, count_call, &calls, NULL);
  CHECK_EQUAL(pthread_create(&large.thread, NULL, wait_for_room, &large), 0);
  CHECK_SOON(LOAD(calls) > 0);
  CHECK_EQUAL(pthread_create(&small.thread, NULL, wait_for_room, &small), 0);
  pause_ms(SLOW_MS);
  CHECK(!LOAD(small.is_served));

  /* A call with no timeout may hold what the large one needs, so it does not wait behind it. */
  weir_reservation* passing = NULL;
  CHECK_OK(weir_buffer_resource_reserve_and_spill(br, 50, false, &passing));
  weir_reservation_destroy(passing);
  weir_reservation_destroy(held);
  CHECK_SOON(LOAD(large.is_served));
  CHECK(!LOAD(small.is_served));
  end(&large);
  end(&small);
  finish(br);
}

static void a_reservation_beyond_the_limit_holds_up_nobody(weir_memory_type type) {
  waiter hopeless = {.type = type, .bytes = 101}, modest = {.type = type, .bytes = 100};
  br = make_budget(INT64_MAX, WITH_PINNED);
  CHECK_OK(weir_buffer_resource_set_limit(br, type, 100));
  CHECK_EQUAL(pthread_create(&hopeless.thread, NULL, wait_for_room, &hopeless), 0);
  pause_ms(SLOW_MS);
  wait_for_room(&modest);
  CHECK(!LOAD(hopeless.is_served));
  CHECK_OK(weir_buffer_resource_set_limit(br, type, 201));
  end(&hopeless);
  weir_reservation_destroy(modest.room);
  finish(br);
}

static void room_in_flight_is_counted_and_kept_for_the_caller_that_made_it(void) {
  waiter maker = {.bytes = MIB}, later = {.bytes = MIB / 2};
  weir_reservation* thief = NULL;
  size_t over = 0;
  br = make_budget(MIB + MIB / 2, WITH_PINNED);
  weir_spillable* victim = make_spillable(br, stream, 0, 0);
  CHECK_OK(weir_spillable_spill(victim));
  acquire(victim, stream);
  const kit_gate gate = kit_gate_close(stream);
  CHECK_OK(weir_spillable_give_back(victim, stream));
  CHECK_SOON(balance_of(br, PINNED).in_flight == 0);

  CHECK_EQUAL(pthread_create(&maker.thread, NULL, spill_for_room, &maker), 0);
  CHECK_SOON(balance_of(br, DEVICE).in_flight == MIB && balance_of(br, DEVICE).live == 0);
  CHECK_OK(weir_buffer_resource_reserve(br, DEVICE, MIB, false, &thief, &over));
  CHECK(over == MIB / 2 && weir_reservation_size(thief) == 0);
  CHECK_EQUAL(pthread_create(&later.thread, NULL, spill_for_room, &later), 0);
  pause_ms(SLOW_MS);
  CHECK(!LOAD(maker.is_served) && !LOAD(later.is_served));
  kit_gate_open(gate);
  CHECK_SOON(LOAD(maker.is_served) && LOAD(later.is_served));
  CHECK_EQUAL(balance_of(br, DEVICE).in_flight, 0);
  end(&maker);
  end(&later);
  weir_reservation_destroy(thief);
  verify_and_finish(br, &victim, 1, stream);
}

int main(void) {
  kit_init();
  stream = kit_stream_create();
  RUN(a_small_waiting_reservation_does_not_pass_a_large_one());
  RUN(a_reservation_beyond_the_limit_holds_up_nobody(DEVICE));
  RUN(a_reservation_beyond_the_limit_holds_up_nobody(HOST));
  RUN(room_in_flight_is_counted_and_kept_for_the_caller_that_made_it());
  return 0;
}
