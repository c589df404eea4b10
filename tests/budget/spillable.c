/* Spillable buffers. */
#include "budget.h"

static weir_stream first, second;

static void the_least_recently_used_go_to_pinned_and_then_host_memory(void) {
  weir_buffer_resource* br = make_budget(4 * MIB, WITH_PINNED);
  weir_spillable* all[4];
  CHECK_OK(weir_buffer_resource_set_limit(br, PINNED, MIB));
  for (int i = 0; i < 4; ++i) all[i] = make_spillable(br, first, i, 0);
  verify(all[0], first, 0);
  CHECK_EQUAL(spill(br, MIB + 1), 2 * MIB);
  CHECK(place_of(all[0]) == DEVICE && place_of(all[3]) == DEVICE);
  CHECK(place_of(all[1]) == PINNED && place_of(all[2]) == HOST);
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, 2 * MIB));
  for (int i = 0; i < 12; ++i) {
    verify(all[i % 4], i % 3 ? first : second, i % 4);
    CHECK(balance_of(br, DEVICE).live == 2 * MIB && balance_of(br, PINNED).live <= (int64_t)MIB);
  }
  for (int i = 0; i < 4; ++i) weir_spillable_destroy(all[i]);
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

static void an_acquired_buffer_never_moves(void) {
  weir_buffer_resource* br = make_budget(MIB, 0);
  weir_spillable* out = make_spillable(br, first, 1, 0);
  CHECK_OK(weir_spillable_spill(out));
  weir_spillable* held = make_spillable(br, first, 2, 0);
  weir_buffer* none = NULL;
  void* data = acquire(held, first);
  CHECK(acquire(held, second) == data);
  CHECK_OK(weir_spillable_give_back(held, first));
  CHECK_EQUAL(spill(br, MIB), 0);
  CHECK_BAD_STATE(weir_spillable_spill(held));
  CHECK_BAD_STATE(weir_spillable_into_buffer(held, first, &none));
  CHECK_NO_MEMORY(weir_spillable_acquire(out, first, &data));
  CHECK(place_of(held) == DEVICE && place_of(out) == HOST);
  CHECK_OK(weir_spillable_give_back(held, second));
  CHECK_BAD_STATE(weir_spillable_give_back(held, second));
  verify(out, first, 1);
  weir_spillable_destroy(out);
  weir_spillable_destroy(held);
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

static void a_spill_waits_for_every_user_even_on_a_destroyed_stream(int features) {
  weir_buffer_resource* br = make_budget_over(2 * MIB, features);
  const weir_stream writer = kit_stream_create(), reader = kit_stream_create();
  weir_spillable* spillable = make_spillable(br, first, 1, SLOW_MS);
  char* data = acquire(spillable, writer);
  kit_fill(writer, data, MIB, 2, SLOW_MS);
  CHECK_OK(weir_spillable_give_back(spillable, writer));
  kit_stream_destroy(writer);
  kit_check(reader, acquire(spillable, reader), MIB, 2, 2 * SLOW_MS);
  kit_check(second, acquire(spillable, second), MIB, 2, 0);
  CHECK_OK(weir_spillable_give_back(spillable, reader));
  CHECK_OK(weir_spillable_give_back(spillable, second));
  kit_stream_destroy(reader);

  /* This fits only in the spilled buffer's place. */
  weir_buffer* usurper = make_buffer(DEVICE_REF(br), first, 2 * MIB);
  fill_bytes(usurper, 0);
  weir_buffer_destroy(usurper);
  verify(spillable, second, 2);
  verify(spillable, first, 2);
  weir_spillable_destroy(spillable);
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

static void restoring_from_pinned_memory_does_not_wait_for_the_stream(void) {
  weir_buffer_resource* br = make_budget(MIB, WITH_PINNED);
  weir_spillable* spillable = make_spillable(br, first, 3, 0);
  CHECK_OK(weir_spillable_spill(spillable));
  const kit_gate gate = kit_gate_close(first);
  acquire(spillable, first);
  kit_check(second, acquire(spillable, second), MIB, 3, 0);
  kit_gate_open(gate);
  CHECK_OK(weir_spillable_give_back(spillable, second));
  CHECK_OK(weir_spillable_give_back(spillable, first));
  weir_spillable_destroy(spillable);
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

static void destroying_follows_pending_work(bool given_back) {
  weir_buffer_resource* br = make_budget_over(2 * MIB, 0);
  weir_spillable* spillable = make_spillable(br, first, 4, 0);
  kit_check(first, acquire(spillable, first), MIB, 4, SLOW_MS);
  if (given_back) CHECK_OK(weir_spillable_give_back(spillable, first));
  weir_spillable_destroy(spillable);
  weir_buffer* usurper = make_buffer(DEVICE_REF(br), second, 2 * MIB);
  fill_bytes(usurper, 0);
  weir_buffer_destroy(usurper);
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

static void a_full_pinned_pool_falls_back_to_host_and_a_full_host_keeps_the_buffer(void) {
  weir_buffer_resource* br = make_budget(INT64_MAX, WITH_PINNED);
  weir_spillable* all[4];
  CHECK_OK(weir_pool_set_max_size(ref_of(br, PINNED), 2 * MIB));
  CHECK_OK(weir_buffer_resource_set_limit(br, HOST, MIB));
  for (int i = 0; i < 4; ++i) all[i] = make_spillable(br, first, i, 0);
  CHECK_EQUAL(spill(br, 4 * MIB), 3 * MIB);
  CHECK(place_of(all[1]) == PINNED && place_of(all[2]) == HOST && place_of(all[3]) == DEVICE);
  CHECK_NO_MEMORY(weir_spillable_spill(all[3]));
  for (int i = 0; i < 4; ++i) {
    verify(all[i], first, i);
    weir_spillable_destroy(all[i]);
  }
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

static void the_thread_spills_buffers_over_the_limit(void) {
  weir_buffer_resource* br = make_budget(MIB, WITH_PINNED | WITH_THREAD);
  weir_spillable* older = make_spillable(br, first, 1, 0);
  weir_spillable* newer = make_spillable(br, first, 2, 0);
  CHECK_SOON(place_of(older) == PINNED);
  CHECK_EQUAL(place_of(newer), DEVICE);
  weir_spillable_destroy(older);
  weir_spillable_destroy(newer);
  finish(br);
}

static void any_buffer_of_the_resource_goes_there_and_back(size_t size, weir_memory_type start) {
  weir_buffer_resource* br = make_budget(INT64_MAX, WITH_PINNED);
  weir_buffer* buffer = NULL;
  weir_spillable* spillable = NULL;
  CHECK_OK(weir_buffer_create(ref_of(br, start), first, 2 * size, 4096, &buffer));
  CHECK_OK(weir_buffer_resize(buffer, first, size));
  fill_bytes(buffer, 6);
  CHECK_OK(weir_spillable_create(buffer, &spillable));
  CHECK_OK(weir_spillable_spill(spillable));
  CHECK_EQUAL((uintptr_t)acquire(spillable, second) % 4096, 0);
  CHECK_OK(weir_spillable_give_back(spillable, second));
  CHECK_EQUAL(weir_spillable_size(spillable), size);
  CHECK_OK(weir_spillable_into_buffer(spillable, first, &buffer));
  CHECK(weir_buffer_size(buffer) == size && holds(buffer, size, 6));
  weir_buffer_destroy(buffer);
  finish(br);
}

static void foreign_buffers_and_captures_are_refused(void) {
  weir_buffer_resource* br = make_budget_over(2 * MIB, WITH_PINNED);
  weir_any_resource* outside = made(make_device_pool);
  weir_buffer* foreign = make_buffer(REF(outside), first, 1);
  weir_spillable* spillable = NULL;
  void* data = NULL;
  CHECK_INVALID(weir_spillable_create(foreign, &spillable));
  weir_buffer_destroy(foreign);
  weir_any_resource_release(outside);

  spillable = make_spillable(br, second, 7, 0);
  kit_capture_begin(first, KIT_CAPTURE_GLOBAL);
  CHECK_BAD_STATE(weir_spillable_acquire(spillable, first, &data));
  /* Spilling for a captured allocation happens outside the graph, and leaves the capture whole. */
  weir_buffer* captured = make_buffer(DEVICE_REF(br), first, 2 * MIB);
  fill_bytes(captured, 0);
  weir_buffer_destroy(captured);
  kit_graph_destroy(kit_capture_end(first));
  CHECK_EQUAL(place_of(spillable), PINNED);
  CHECK_OK(weir_pool_set_max_size(DEVICE_REF(br), WEIR_UNLIMITED));
  verify(spillable, first, 7);
  weir_spillable_destroy(spillable);
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

int main(void) {
  kit_init();
  first = kit_stream_create();
  second = kit_stream_create();
  RUN(the_least_recently_used_go_to_pinned_and_then_host_memory());
  RUN(an_acquired_buffer_never_moves());
  RUN(a_spill_waits_for_every_user_even_on_a_destroyed_stream(WITH_PINNED));
  RUN(a_spill_waits_for_every_user_even_on_a_destroyed_stream(0));
  RUN(restoring_from_pinned_memory_does_not_wait_for_the_stream());
  RUN(destroying_follows_pending_work(true));
  RUN(destroying_follows_pending_work(false));
  RUN(a_full_pinned_pool_falls_back_to_host_and_a_full_host_keeps_the_buffer());
  RUN(the_thread_spills_buffers_over_the_limit());
  RUN(any_buffer_of_the_resource_goes_there_and_back(1001, DEVICE));
  RUN(any_buffer_of_the_resource_goes_there_and_back(1001, HOST));
  RUN(any_buffer_of_the_resource_goes_there_and_back(0, DEVICE));
  RUN(foreign_buffers_and_captures_are_refused());
  return 0;
}
