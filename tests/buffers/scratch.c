/* Scratch pools. */
#include "fixtures.h"

static weir_resource_ref pool;
static weir_stream first, second;

static weir_scratch* make_scratch(void) {
  weir_scratch* scratch = NULL;
  CHECK_OK(weir_scratch_create(pool, &scratch));
  return scratch;
}

static void* take(weir_scratch* scratch, weir_stream stream, size_t bytes) {
  void* block = NULL;
  CHECK_OK(weir_scratch_reserve(scratch, stream, bytes, &block));
  CHECK(block != NULL && block == weir_scratch_data(scratch));
  return block;
}

static void it_grows_by_discarding_and_never_shrinks(void) {
  weir_scratch* scratch = make_scratch();
  void* block = NULL;
  CHECK(weir_scratch_data(scratch) == NULL);
  take(scratch, first, 0);
  block = take(scratch, first, 40 * MIB);
  CHECK(take(scratch, first, 100) == block);
  /* The old block and the new would not fit the pool together. */
  take(scratch, first, 60 * MIB);
  CHECK_EQUAL(weir_scratch_size(scratch), 60 * MIB);
  CHECK_NO_MEMORY(weir_scratch_reserve(scratch, first, 65 * MIB, &block));
  CHECK(weir_scratch_size(scratch) == 0 && statistics_of(pool).live_bytes == 0);
  weir_scratch_destroy(scratch);
}

static void each_stream_follows_the_one_before_and_the_last_frees(void) {
  weir_scratch* scratch = make_scratch();
  void* block = take(scratch, first, MIB);
  kit_fill(first, block, MIB, 1, 0);
  kit_check(first, block, MIB, 1, SLOW_MS);
  kit_fill(second, take(scratch, second, MIB), MIB, 2, 0);
  kit_check(second, block, MIB, 2, SLOW_MS);
  weir_scratch_destroy(scratch);
  weir_buffer* next = make_buffer(pool, first, MIB);
  fill_bytes(next, 0);
  weir_buffer_destroy(next);
  CHECK_EQUAL(kit_wrong_words(), 0);
}

static void a_block_that_a_graph_uses_survives_growth(void) {
  weir_scratch* scratch = make_scratch();
  take(scratch, first, MIB);
  kit_capture_begin(first, KIT_CAPTURE_GLOBAL);
  kit_fill(first, take(scratch, first, MIB), MIB, 3, 0);
  const kit_graph graph = kit_capture_end(first);
  void* larger = take(scratch, first, MIB + 256);
  kit_fill(first, larger, MIB, 4, 0);
  kit_graph_launch(graph, first);
  kit_check(first, larger, MIB, 4, 0);
  CHECK_EQUAL(kit_wrong_words(), 0);
  kit_graph_destroy(graph);
  weir_scratch_destroy(scratch);
  CHECK_SOON(statistics_of(pool).live_bytes == 0);
}

int main(void) {
  kit_init();
  weir_any_resource* owner = make_pool(64 * MIB, WEIR_BACKING_AUTO, false);
  pool = REF(owner);
  first = kit_stream_create();
  second = kit_stream_create();
  RUN(it_grows_by_discarding_and_never_shrinks());
  RUN(each_stream_follows_the_one_before_and_the_last_frees());
  RUN(a_block_that_a_graph_uses_survives_growth());
  weir_any_resource_release(owner);
  return 0;
}
