/* Limits, reservations, and the buffers made and moved with them. */
#include "budget.h"

static void overbooking_is_reported_and_granted_only_if_allowed(weir_memory_type type) {
  weir_buffer_resource* br = make_budget(INT64_MAX, WITH_PINNED);
  weir_reservation* taken[4];
  size_t over = 1;
  CHECK_OK(weir_buffer_resource_set_limit(br, type, 1000));
  weir_buffer* live = make_buffer(ref_of(br, type), NULL, 300);
  CHECK_OK(weir_buffer_resource_reserve(br, type, 700, false, &taken[0], &over));
  CHECK(over == 0 && weir_reservation_size(taken[0]) == 700);
  CHECK_OK(weir_buffer_resource_reserve(br, type, 50, false, &taken[1], &over));
  CHECK(over == 50 && weir_reservation_size(taken[1]) == 0);
  CHECK_OK(weir_buffer_resource_reserve(br, type, 50, true, &taken[2], &over));
  CHECK_OK(weir_buffer_resource_reserve(br, type, 10, true, &taken[3], &over));
  CHECK(over == 60 && weir_reservation_size(taken[3]) == 10);
  const weir_memory_balance balance = balance_of(br, type);
  CHECK(balance.live == 300 && balance.reserved == 760);
  CHECK(balance.available == 700 && balance.available_for_reservation == -60);
  for (int i = 0; i < 4; ++i) weir_reservation_destroy(taken[i]);
  weir_buffer_destroy(live);
  finish(br);
}

static void the_first_type_that_fits_is_reserved(void) {
  const weir_memory_type types[] = {DEVICE, PINNED, HOST}, unknown = 3;
  weir_buffer_resource* br = make_budget(100, 0);
  weir_reservation* reservation = NULL;
  weir_memory_type type;
  CHECK_OK(weir_buffer_resource_set_limit(br, HOST, 200));
  for (size_t bytes = 100; bytes <= 200; bytes += 100) {
    CHECK_OK(weir_buffer_resource_reserve_first(br, types, 3, bytes, &reservation));
    CHECK_OK(weir_reservation_get_memory_type(reservation, &type));
    CHECK_EQUAL(type, bytes == 100 ? DEVICE : HOST);
    weir_reservation_destroy(reservation);
  }
  CHECK_NO_MEMORY(weir_buffer_resource_reserve_first(br, types, 3, 201, &reservation));
  CHECK_MESSAGE_HAS("limit of 200 B");
  CHECK_INVALID(weir_buffer_resource_reserve_first(br, &unknown, 1, 1, &reservation));
  CHECK_INVALID(weir_buffer_resource_reserve_first(br, types, 0, 1, &reservation));
  finish(br);
}

static void enormous_sizes_and_limits_do_not_wrap(void) {
  weir_buffer_resource* br = make_budget(INT64_MIN, 0);
  weir_reservation* all = reserve(br, DEVICE, INT64_MAX);
  weir_reservation* more = NULL;
  CHECK_INVALID(weir_buffer_resource_reserve(br, DEVICE, 1, true, &more, NULL));
  CHECK_INVALID(weir_buffer_resource_reserve(br, HOST, (size_t)-4, false, &more, NULL));
  CHECK_EQUAL(balance_of(br, DEVICE).available_for_reservation, INT64_MIN);
  weir_reservation_destroy(all);
  finish(br);
}

static void a_reservation_is_split_shrunk_and_used_up(void) {
  weir_buffer_resource* br = make_budget_over(8 * MIB, 0);
  weir_reservation* whole = reserve(br, DEVICE, 20 * MIB);
  weir_reservation* part = NULL;
  weir_buffer* buffer = NULL;
  CHECK_INVALID(weir_reservation_split(whole, 21 * MIB, &part));
  CHECK_INVALID(weir_reservation_shrink(whole, 21 * MIB));
  CHECK_OK(weir_reservation_split(whole, 12 * MIB, &part));
  CHECK_OK(weir_reservation_shrink(whole, 7 * MIB));
  CHECK_INVALID(weir_reservation_make_buffer(whole, NULL, MIB + 1, 0, &buffer));
  CHECK_NO_MEMORY(weir_reservation_make_buffer(part, NULL, 12 * MIB, 0, &buffer));
  CHECK_EQUAL(balance_of(br, DEVICE).reserved, 13 * MIB);
  CHECK_OK(weir_reservation_make_buffer(part, NULL, 2 * MIB, 0, &buffer));
  CHECK(weir_reservation_size(part) == 10 * MIB && weir_reservation_size(whole) == MIB);
  CHECK(balance_of(br, DEVICE).reserved == 11 * MIB && balance_of(br, DEVICE).live == 2 * MIB);
  weir_buffer_destroy(buffer);
  weir_reservation_destroy(part);
  weir_reservation_destroy(whole);
  finish(br);
}

static void no_reservation_exceeds_the_pools_cap_unless_it_is_overbooked(weir_memory_type type) {
  const weir_memory_type choices[] = {type, HOST};
  weir_buffer_resource* br = make_budget(INT64_MAX, WITH_PINNED);
  weir_reservation *room = NULL, *other = NULL;
  weir_buffer* buffer = NULL;
  weir_memory_type chosen;
  size_t over = 0;
  CHECK_OK(weir_pool_set_max_size(ref_of(br, type), 4 * MIB));
  CHECK_OK(weir_buffer_resource_reserve_first(br, choices, 2, 4 * MIB + 1, &room));
  CHECK_OK(weir_reservation_get_memory_type(room, &chosen));
  CHECK(chosen == HOST && balance_of(br, type).available == 4 * MIB);
  weir_reservation_destroy(room);
  CHECK_OK(weir_buffer_resource_reserve(br, type, 4 * MIB, false, &room, NULL));
  CHECK_OK(weir_reservation_make_buffer(room, NULL, 4 * MIB, 0, &buffer));
  for (int overbook = 0; overbook < 2; ++overbook) {
    CHECK_OK(weir_buffer_resource_reserve_waiting(br, type, 10, 0, overbook, &other, &over));
    CHECK(over == 10 && weir_reservation_size(other) == (overbook ? 10u : 0u));
    weir_reservation_destroy(other);
  }
  if (type == DEVICE) CHECK_NO_MEMORY(weir_buffer_resource_reserve_and_spill(br, 1, false, &other));
  CHECK_OK(weir_pool_set_max_size(ref_of(br, type), WEIR_UNLIMITED));
  CHECK_OK(weir_buffer_resource_reserve_first(br, &type, 1, 64 * MIB, &other));
  weir_reservation_destroy(other);
  weir_reservation_destroy(room);
  weir_buffer_destroy(buffer);
  finish(br);
}

static void all_that_a_cap_between_two_pages_leaves_available_can_be_used(void) {
  weir_buffer_resource* br = make_budget_over(5 * MIB, 0);
  weir_buffer_destroy(make_buffer(DEVICE_REF(br), NULL, balance_of(br, DEVICE).available));
  CHECK(balance_of(br, DEVICE).available >= (int64_t)(4 * MIB));
  finish(br);
}

static void a_buffer_moves_between_every_two_types(void) {
  const weir_memory_type tour[] = {PINNED, HOST, DEVICE, HOST, PINNED, DEVICE, DEVICE};
  const weir_stream stream = kit_stream_create();
  weir_buffer_resource* br = make_budget(INT64_MAX, WITH_PINNED);
  weir_any_resource* outside = made(make_device_pool);
  weir_buffer* buffer = make_buffer(REF(outside), stream, MIB);
  weir_memory_type type = DEVICE;
  kit_fill(stream, weir_buffer_data(buffer), MIB, 1, SLOW_MS);
  for (size_t i = 0; i < sizeof tour / sizeof *tour; ++i) {
    weir_reservation* room = reserve(br, tour[i], MIB + 1);
    CHECK_OK(weir_buffer_move(buffer, room));
    CHECK_EQUAL(weir_reservation_size(room), type == tour[i] ? MIB + 1 : 1);
    CHECK_OK(weir_buffer_get_memory_type(buffer, &type));
    CHECK(type == tour[i] && balance_of(br, type).live == MIB);
    weir_reservation_destroy(room);
  }
  kit_check(stream, weir_buffer_data(buffer), MIB, 1, 0);
  CHECK_EQUAL(kit_wrong_words(), 0);
  weir_buffer_destroy(buffer);
  weir_any_resource_release(outside);
  finish(br);
}

static void the_pools_streams_are_given_in_turn(void) {
  weir_buffer_resource* br = make_budget(0, 0);
  weir_stream given[3], indexed;
  CHECK_EQUAL(weir_buffer_resource_stream_count(br), 2);
  for (int i = 0; i < 3; ++i) CHECK_OK(weir_buffer_resource_next_stream(br, &given[i]));
  CHECK_OK(weir_buffer_resource_get_stream(br, 5, &indexed));
  CHECK(given[0] != given[1] && given[0] == given[2] && indexed == given[1]);
  weir_buffer* buffer = make_buffer(DEVICE_REF(br), indexed, 64);
  weir_buffer_resource_release(br);
  fill_bytes(buffer, 2);
  CHECK(holds(buffer, 64, 2));
  weir_buffer_destroy(buffer);
}

int main(void) {
  kit_init();
  RUN(overbooking_is_reported_and_granted_only_if_allowed(DEVICE));
  RUN(overbooking_is_reported_and_granted_only_if_allowed(PINNED));
  RUN(overbooking_is_reported_and_granted_only_if_allowed(HOST));
  RUN(the_first_type_that_fits_is_reserved());
  RUN(enormous_sizes_and_limits_do_not_wrap());
  RUN(a_reservation_is_split_shrunk_and_used_up());
  RUN(no_reservation_exceeds_the_pools_cap_unless_it_is_overbooked(DEVICE));
  RUN(no_reservation_exceeds_the_pools_cap_unless_it_is_overbooked(PINNED));
  RUN(all_that_a_cap_between_two_pages_leaves_available_can_be_used());
  RUN(a_buffer_moves_between_every_two_types());
  RUN(the_pools_streams_are_given_in_turn());
  return 0;
}
