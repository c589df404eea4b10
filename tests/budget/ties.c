/* Streams and graphs that use a buffer beside its own stream. */
#include "budget.h"

static weir_stream own, declared;

static weir_buffer_resource* spilling_to(weir_location location) {
  return MAKE_BUDGET_WITH("pinned_memory", location == PINNED ? "on" : "off", "spill_directory",
                          ".", "spill_host_limit", location == DISK ? "0" : "1GiB");
}

static void a_spill_waits_for_a_stream_declared_on_the_buffer(weir_location location) {
  weir_buffer_resource* br = spilling_to(location);
  weir_buffer* buffer = make_buffer(DEVICE_REF(br), own, MIB);
  weir_spillable* spillable = NULL;
  kit_synchronize(own);
  CHECK_OK(weir_record_stream(DEVICE_REF(br), declared, weir_buffer_data(buffer)));
  kit_fill(declared, weir_buffer_data(buffer), MIB, 0, SLOW_MS);
  CHECK_OK(weir_spillable_create(buffer, &spillable));
  if (location != DEVICE) CHECK_OK(weir_spillable_spill(spillable));
  CHECK_EQUAL(location_of(spillable), location);
  verify_and_finish(br, &spillable, 1, own);
}

static void a_spill_waits_for_a_stream_declared_during_an_acquisition(weir_location location) {
  weir_buffer_resource* br = spilling_to(location);
  weir_spillable* spillable = make_spillable(br, own, 9, 0);
  void* data = acquire(spillable, own);
  kit_synchronize(own);
  CHECK_OK(weir_record_stream(DEVICE_REF(br), declared, data));
  kit_fill(declared, data, MIB, 0, SLOW_MS);
  CHECK_OK(weir_spillable_give_back(spillable, own));
  CHECK_OK(weir_spillable_spill_async(spillable));
  CHECK_SOON(location_of(spillable) == location);
  verify_and_finish(br, &spillable, 1, own);
}

static void a_buffer_allocated_in_a_capture_is_refused_while_the_graph_lives(void) {
  weir_buffer_resource* br = spilling_to(PINNED);
  weir_spillable* spillable = NULL;
  kit_capture_begin(own, KIT_CAPTURE_GLOBAL);
  weir_buffer* buffer = make_buffer(DEVICE_REF(br), own, MIB);
  kit_fill(own, weir_buffer_data(buffer), MIB, 0, 0);
  const kit_graph graph = kit_capture_end(own);
  CHECK_BAD_STATE(weir_spillable_create(buffer, &spillable));
  CHECK_MESSAGE_HAS("graph");
  kit_graph_launch(graph, own);
  kit_synchronize(own);
  kit_graph_destroy(graph);
  CHECK_SOON(spillable || weir_spillable_create(buffer, &spillable) == WEIR_OK);
  CHECK_OK(weir_spillable_spill(spillable));
  verify_and_finish(br, &spillable, 1, own);
}

static void a_buffer_declared_in_a_capture_stays_and_the_next_is_spilled(void) {
  weir_buffer_resource* br = spilling_to(PINNED);
  weir_spillable* all[] = {make_spillable(br, own, 9, 0), NULL};
  void* data = acquire(all[0], declared);
  kit_capture_begin(declared, KIT_CAPTURE_GLOBAL);
  CHECK_OK(weir_record_stream(DEVICE_REF(br), declared, data));
  kit_fill(declared, data, MIB, 0, 0);
  const kit_graph graph = kit_capture_end(declared);
  CHECK_OK(weir_spillable_give_back(all[0], declared));
  all[1] = make_spillable(br, own, 1, 0);
  CHECK_BAD_STATE(weir_spillable_spill(all[0]));
  CHECK_EQUAL(spill(br, 2 * MIB), MIB);
  CHECK(location_of(all[0]) == DEVICE && location_of(all[1]) == PINNED);
  kit_graph_launch(graph, declared);
  kit_synchronize(declared);
  kit_graph_destroy(graph);
  verify_and_finish(br, all, 2, own);
}

int main(void) {
  kit_init();
  own = kit_stream_create();
  declared = kit_stream_create();
  for (weir_location location = DEVICE; location <= DISK; ++location) {
    RUN(a_spill_waits_for_a_stream_declared_on_the_buffer(location));
    if (location != DEVICE)
      RUN(a_spill_waits_for_a_stream_declared_during_an_acquisition(location));
  }
  RUN(a_buffer_allocated_in_a_capture_is_refused_while_the_graph_lives());
  RUN(a_buffer_declared_in_a_capture_stays_and_the_next_is_spilled());
  return 0;
}
