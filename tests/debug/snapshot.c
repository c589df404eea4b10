#include "switched.h"

static char* snapshot_of(const weir_any_resource* pool) {
  char* text = NULL;
  CHECK_OK(weir_pool_snapshot(weir_any_resource_ref(pool), &text));
  return text;
}

static void an_empty_pool_has_this_exact_snapshot(void) {
  weir_any_resource* pool = NULL;
  CHECK_OK(make_host_slabs(&pool));
  char* text = snapshot_of(pool);
  CHECK_HAS(text,
            "{\"format\":\"weir.snapshot\",\"version\":1,\"device\":null,\"backing\":\"slabs\","
            "\"statistics\":{\"live_bytes\":0,\"peak_live_bytes\":0,\"held_bytes\":0,"
            "\"peak_held_bytes\":0,\"pending_bytes\":0,\"peak_pending_bytes\":0,\"cached_bytes\":0,"
            "\"graph_bytes\":0,\"remapped_bytes\":0,\"reserved_address_bytes\":0,\"max_size\":null,"
            "\"page_size\":2097152},\"failure\":null,\"pages\":[],\"blocks\":[]}");
  weir_string_free(text);
  weir_any_resource_release(pool);
}

static void each_block_appears_with_its_state(void) {
  weir_any_resource* pool = pool_under("", 64 * MIB);
  kit_stream stream = kit_stream_create(), other = kit_stream_create();
  void *live = take(pool, stream, 1000), *pending = take(pool, stream, 2 * MIB), *base = NULL;
  size_t page = 0;
  kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
  void* captured = take(pool, stream, 512);
  give(pool, stream, captured, 512);
  char* during_the_capture = snapshot_of(pool);
  kit_graph graph = kit_capture_end(stream);
  kit_gate gate = kit_gate_close(other);
  give(pool, other, pending, 2 * MIB);
  CHECK_OK(weir_pool_get_extent(weir_any_resource_ref(pool), live, &base, &page));

  char* text = snapshot_of(pool);
  kit_gate_open(gate);
  CHECK_HAS(text, "\"device\":0,\"backing\":\"mapped\",\"statistics\":{\"live_bytes\":1024,");
  CHECK_HAS(text, "\"max_size\":67108864");
  CHECK_HAS(text, "{\"address\":\"%p\",\"bytes\":%zu}", base, page);
  CHECK_HAS(text, "{\"address\":\"%p\",\"bytes\":1000,\"state\":\"live\",\"stream\":\"%p\"}", live,
            (void*)stream);
  CHECK_HAS(text, "{\"address\":\"%p\",\"bytes\":2097152,\"state\":\"pending\"", pending);
  CHECK_HAS(during_the_capture,
            "{\"address\":\"%p\",\"bytes\":512,\"state\":\"graph\",\"stream\":null}", captured);
  weir_string_free(text);
  weir_string_free(during_the_capture);
  kit_graph_destroy(graph);
  give(pool, stream, live, 1000);
  weir_any_resource_release(pool);
}

static void labels_seen_by_a_tracking_adaptor_stay_text(void) {
  weir_any_resource *pool = pool_under("", WEIR_UNLIMITED), *tracked = NULL;
  char* report = NULL;
  CHECK_OK(weir_tracking_adaptor_create(weir_any_resource_ref(pool), false, &tracked));
  CHECK_OK(weir_set_allocation_label("a \"b\"\n\xff"));
  void* block = take(tracked, NULL, 8);
  CHECK_OK(weir_set_allocation_label(NULL));
  char* text = snapshot_of(tracked);
  CHECK_HAS(text, "\"label\":\"a \\\"b\\\"\\n\xef\xbf\xbd\"}");
  CHECK_OK(weir_tracking_adaptor_report(weir_any_resource_ref(tracked), &report));
  CHECK_HAS(report, "%p: 8 B \"a \\\"b\\\"\\n\xef\xbf\xbd\"\n", block);
  weir_string_free(text);
  weir_string_free(report);
  give(tracked, NULL, block, 8);
  weir_any_resource_release(tracked);
  weir_any_resource_release(pool);
}

static void too_long_a_label_is_refused_and_the_old_one_stays(void) {
  char label[257] = {0};
  memset(label, 'x', 256);
  CHECK_OK(weir_set_allocation_label(label + 1));
  CHECK_EQUAL(weir_set_allocation_label(label), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_OK(weir_set_allocation_label(weir_allocation_label()));
  CHECK_EQUAL(strcmp(weir_allocation_label(), label + 1), 0);
  CHECK_OK(weir_set_allocation_label(""));
}

static void only_a_pool_has_a_snapshot(void) {
  weir_any_resource* host = NULL;
  char* text = NULL;
  CHECK_OK(weir_host_resource_create(&host));
  CHECK_EQUAL(weir_pool_snapshot(weir_any_resource_ref(host), &text), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("not a Weir pool");
  weir_any_resource_release(host);
}

int main(void) {
  skip_without_driver();
  kit_init();
  RUN(an_empty_pool_has_this_exact_snapshot());
  RUN(each_block_appears_with_its_state());
  RUN(labels_seen_by_a_tracking_adaptor_stay_text());
  RUN(too_long_a_label_is_refused_and_the_old_one_stays());
  RUN(only_a_pool_has_a_snapshot());
  return 0;
}
