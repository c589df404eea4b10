#include "mock.h"

static weir_any_resource* limited(weir_resource_ref upstream, size_t limit, size_t granularity) {
  weir_any_resource* adaptor = NULL;
  CHECK_OK(weir_limit_adaptor_create(upstream, limit, granularity, &adaptor));
  return adaptor;
}

static size_t live(const weir_any_resource* adaptor) {
  size_t bytes = 0;
  CHECK_OK(weir_limit_adaptor_get_live_bytes(ref_of(adaptor), &bytes));
  return bytes;
}

static void the_limit_can_be_reached_but_not_passed(void) {
  mock upstream = {0};
  weir_any_resource* adaptor = limited(mock_ref(&upstream), 1024, 0);
  void* first = take(adaptor, 1);
  CHECK_EQUAL(live(adaptor), 256);
  CHECK_EQUAL(refusal(adaptor, 769), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_MESSAGE_HAS("769 B requested with 256 B in use under a limit of 1.0 KiB");
  CHECK_EQUAL(upstream.allocations, 1);
  void* second = take(adaptor, 768);
  CHECK_EQUAL(refusal(adaptor, 1), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK(take(adaptor, 0) == NULL);
  give(adaptor, first, 1);
  give(adaptor, second, 768);
  CHECK_EQUAL(live(adaptor), 0);
  weir_any_resource_release(adaptor);
}

static void sizes_count_rounded_up_to_the_granularity(void) {
  mock upstream = {0};
  weir_any_resource* exact = limited(mock_ref(&upstream), 10, 1);
  weir_any_resource* paged = limited(mock_ref(&upstream), 4095, 4096);
  give(exact, take(exact, 10), 10);
  CHECK_EQUAL(refusal(paged, 10), WEIR_ERROR_OUT_OF_MEMORY);
  weir_any_resource_release(exact);
  weir_any_resource_release(paged);
  CHECK_EQUAL(weir_limit_adaptor_create(mock_ref(&upstream), 10, 100, &exact),
              WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("granularity 100");
}

static void failed_calls_leave_the_count_alone(void) {
  mock upstream = {.capacity = 300};
  weir_any_resource* adaptor = limited(mock_ref(&upstream), WEIR_UNLIMITED, 0);
  void* block = take(adaptor, 256);
  CHECK_EQUAL(refusal(adaptor, 256), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_EQUAL(refusal(adaptor, (size_t)-4), WEIR_ERROR_OUT_OF_MEMORY);
  upstream.free_status = WEIR_ERROR_INVALID_ARGUMENT;
  CHECK(weir_deallocate_sync(ref_of(adaptor), block, 256, 0) != WEIR_OK);
  CHECK_EQUAL(live(adaptor), 256);
  upstream.free_status = WEIR_OK;
  give(adaptor, block, 256);
  weir_any_resource_release(adaptor);
}

static void a_lowered_limit_keeps_live_blocks_and_refuses_more(void) {
  mock upstream = {0};
  size_t limit = 0;
  weir_any_resource* adaptor = limited(mock_ref(&upstream), 4096, 0);
  void* block = take(adaptor, 2048);
  CHECK_OK(weir_limit_adaptor_set_limit(ref_of(adaptor), 1024));
  CHECK_OK(weir_limit_adaptor_get_limit(ref_of(adaptor), &limit));
  CHECK_EQUAL(limit, 1024);
  CHECK_EQUAL(refusal(adaptor, 1), WEIR_ERROR_OUT_OF_MEMORY);
  give(adaptor, block, 2048);
  give(adaptor, take(adaptor, 1024), 1024);
  weir_any_resource_release(adaptor);
}

static void freeing_a_block_older_than_the_adaptor_does_not_jam_it(void) {
  weir_any_resource* host = make_host();
  void* older = take(host, 512);
  weir_any_resource* adaptor = limited(ref_of(host), 1024, 0);
  give(adaptor, older, 512);
  give(adaptor, take(adaptor, 1024), 1024);
  weir_any_resource_release(adaptor);
  weir_any_resource_release(host);
}

static void* churn_and_ask_too_much(void* adaptor) {
  for (int i = 0; i < CHURN_ROUNDS; ++i) {
    void* block = take(adaptor, CHURN_BYTES);
    CHECK_EQUAL(refusal(adaptor, THREADS * CHURN_BYTES), WEIR_ERROR_OUT_OF_MEMORY);
    give(adaptor, block, CHURN_BYTES);
  }
  return NULL;
}

static void a_refused_request_never_fails_another_threads_that_fits(void) {
  weir_any_resource* host = make_host();
  weir_any_resource* adaptor = limited(ref_of(host), THREADS * CHURN_BYTES, 0);
  on_threads(churn_and_ask_too_much, adaptor);
  CHECK_EQUAL(live(adaptor), 0);
  weir_any_resource_release(adaptor);
  weir_any_resource_release(host);
}

int main(void) {
  RUN(the_limit_can_be_reached_but_not_passed());
  RUN(sizes_count_rounded_up_to_the_granularity());
  RUN(failed_calls_leave_the_count_alone());
  RUN(a_lowered_limit_keeps_live_blocks_and_refuses_more());
  RUN(freeing_a_block_older_than_the_adaptor_does_not_jam_it());
  RUN(a_refused_request_never_fails_another_threads_that_fits());
  return 0;
}
