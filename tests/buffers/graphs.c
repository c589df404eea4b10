/* Buffers inside graph captures. */
#include <pthread.h>

#include "fixtures.h"

enum { BYTES = 3 * 4096 };

static weir_resource_ref pool;
static weir_stream stream, side;

static void a_buffers_whole_life_can_be_captured(void) {
  weir_buffer* result = make_buffer(pool, stream, BYTES);
  weir_buffer* copy = NULL;
  kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
  weir_buffer* buffer = make_buffer(pool, stream, BYTES);
  kit_fill(stream, weir_buffer_data(buffer), BYTES, 1, 0);
  CHECK_OK(weir_buffer_resize(buffer, stream, 2 * BYTES));
  kit_wait_for(side, stream);
  CHECK_OK(weir_buffer_create_copy(pool, side, buffer, &copy));
  weir_buffer_destroy(buffer);
  CHECK_OK(weir_buffer_set_stream(copy, stream));
  CHECK_OK(weir_buffer_copy(result, 0, copy, 0, BYTES));
  weir_buffer_destroy(copy);
  CHECK(!write_done(result));
  const kit_graph graph = kit_capture_end(stream);

  for (int launch = 0; launch < 2; ++launch) {
    weir_buffer* bystander = make_buffer(pool, stream, BYTES);
    fill_bytes(bystander, 5);
    fill_bytes(result, 0);
    kit_graph_launch(graph, stream);
    kit_check(stream, weir_buffer_data(result), BYTES, 1, 0);
    CHECK(holds(bystander, BYTES, 5));
    weir_buffer_destroy(bystander);
  }
  CHECK_EQUAL(kit_wrong_words(), 0);
  kit_graph_destroy(graph);
  weir_buffer_destroy(result);
}

static void a_captured_fill_keeps_its_pattern(weir_status (*make)(weir_any_resource**)) {
  weir_any_resource* resource = made(make);
  weir_buffer* buffer = make_buffer(REF(resource), stream, BYTES);
  for (size_t size = 1; size <= 4; ++size) {
    char pattern[] = "wxyz";
    fill_bytes(buffer, 0);
    kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
    CHECK_OK(weir_buffer_fill(buffer, pattern, size));
    const kit_graph graph = kit_capture_end(stream);
    memset(pattern, 0, sizeof pattern);
    CHECK(holds(buffer, BYTES, 0));
    kit_graph_launch(graph, stream);
    CHECK(repeats(buffer, 0, BYTES, "wxyz", size));
    kit_graph_destroy(graph);
  }
  weir_buffer_destroy(buffer);
  weir_any_resource_release(resource);
}

static void the_source_of_a_captured_copy_stays_until_the_graph_is_gone(void) {
  weir_any_resource* own = made(make_device_pool);
  weir_buffer* to = make_buffer(pool, stream, BYTES);
  weir_buffer* from = make_buffer(REF(own), side, BYTES);
  kit_fill(side, weir_buffer_data(from), BYTES, 2, SLOW_MS);
  kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
  CHECK_OK(weir_buffer_copy(to, 0, from, 0, BYTES));
  weir_buffer_destroy(from);
  const kit_graph graph = kit_capture_end(stream);

  weir_buffer* next = make_buffer(REF(own), side, BYTES);
  fill_bytes(next, 0);
  CHECK_OK(weir_buffer_wait(next));
  weir_buffer_destroy(next);
  kit_graph_launch(graph, stream);
  kit_check(stream, weir_buffer_data(to), BYTES, 2, 0);
  CHECK_EQUAL(kit_wrong_words(), 0);
  CHECK_EQUAL(statistics_of(REF(own)).live_bytes, BYTES);
  kit_graph_destroy(graph);
  CHECK_SOON(statistics_of(REF(own)).live_bytes == 0);
  weir_buffer_destroy(to);
  weir_any_resource_release(own);
}

static void destroy_in_a_later_capture(weir_buffer* buffer) {
  const weir_stream own = weir_buffer_stream(buffer);
  kit_capture_begin(own, KIT_CAPTURE_GLOBAL);
  weir_buffer_destroy(buffer);
  kit_graph_destroy(kit_capture_end(own));
}

static void* destroy_here(void* buffer) {
  weir_buffer_destroy(buffer);
  return NULL;
}

static void destroy_on_another_thread(weir_buffer* buffer) {
  pthread_t thread;
  CHECK_EQUAL(pthread_create(&thread, NULL, destroy_here, buffer), 0);
  pthread_join(thread, NULL);
}

static void a_graph_keeps_its_block_wherever_the_buffer_ends(void (*destroy)(weir_buffer*)) {
  const weir_stream per_thread = (weir_stream)0x2;
  weir_any_resource* small = make_pool(4 * MIB, WEIR_BACKING_AUTO, false);
  weir_buffer* buffer = make_buffer(REF(small), per_thread, 4 * MIB);
  kit_capture_begin(per_thread, KIT_CAPTURE_GLOBAL);
  fill_bytes(buffer, 1);
  const kit_graph graph = kit_capture_end(per_thread);
  destroy(buffer);
  CHECK_NO_MEMORY(weir_buffer_create(REF(small), stream, 4 * MIB, 0, &buffer));
  kit_graph_launch(graph, per_thread);
  kit_graph_destroy(graph);
  CHECK_SOON(statistics_of(REF(small)).live_bytes == 0);
  buffer = make_buffer(REF(small), stream, 4 * MIB);
  fill_bytes(buffer, 2);
  weir_buffer_destroy(buffer);
  weir_any_resource_release(small);
}

static void what_a_capture_cannot_do_is_refused_and_leaves_it_whole(void) {
  weir_buffer* outside = make_buffer(pool, side, BYTES);
  weir_buffer* inside = make_buffer(pool, stream, BYTES);
  void* data = NULL;
  kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
  fill_bytes(inside, 3);
  CHECK_BAD_STATE(weir_buffer_set_stream(inside, side));
  CHECK_BAD_STATE(weir_buffer_copy(outside, 0, inside, 0, BYTES));
  CHECK_BAD_STATE(weir_buffer_wait(inside));
  CHECK_BAD_STATE(weir_buffer_synchronize(inside));
  CHECK_BAD_STATE(weir_buffer_order_before(inside, side));
  CHECK_BAD_STATE(weir_buffer_lock(inside, &data));
  fill_bytes(outside, 4);
  CHECK(holds(outside, BYTES, 4));
  const kit_graph graph = kit_capture_end(stream);
  CHECK(weir_buffer_stream(inside) == stream);
  kit_graph_launch(graph, stream);
  CHECK(holds(inside, BYTES, 3));
  kit_graph_destroy(graph);
  weir_buffer_destroy(inside);
  weir_buffer_destroy(outside);
}

static void a_capturing_consumer_follows_the_buffer_and_is_not_kept(void) {
  const weir_stream consumer = kit_stream_create();
  weir_buffer* buffer = make_buffer(pool, stream, BYTES);
  void* data = weir_buffer_data(buffer);
  kit_fill(stream, data, BYTES, 6, SLOW_MS);
  kit_capture_begin(consumer, KIT_CAPTURE_GLOBAL);
  CHECK_OK(weir_buffer_order_before(buffer, consumer));
  kit_check(consumer, data, BYTES, 6, 0);
  const kit_graph graph = kit_capture_end(consumer);
  kit_stream_destroy(consumer);
  weir_buffer_destroy(buffer);

  weir_buffer* next = make_buffer(pool, stream, BYTES);
  fill_bytes(next, 1);
  kit_graph_launch(graph, side);
  CHECK_EQUAL(kit_wrong_words(), 0);
  kit_graph_destroy(graph);
  weir_buffer_destroy(next);
}

int main(void) {
  kit_init();
  weir_any_resource* owner = made(make_device_pool);
  pool = REF(owner);
  stream = kit_stream_create();
  side = kit_stream_create();
  RUN(a_buffers_whole_life_can_be_captured());
  RUN(the_source_of_a_captured_copy_stays_until_the_graph_is_gone());
  RUN(a_graph_keeps_its_block_wherever_the_buffer_ends(destroy_in_a_later_capture));
  RUN(a_graph_keeps_its_block_wherever_the_buffer_ends(destroy_on_another_thread));
  RUN(what_a_capture_cannot_do_is_refused_and_leaves_it_whole());
  RUN(a_capturing_consumer_follows_the_buffer_and_is_not_kept());
  RUN(a_captured_fill_keeps_its_pattern(make_device_pool));
  RUN(a_captured_fill_keeps_its_pattern(make_pinned_pool));
  RUN(a_captured_fill_keeps_its_pattern(weir_host_resource_create));
  CHECK_SOON(statistics_of(pool).live_bytes == 0);
  weir_any_resource_release(owner);
  return 0;
}
