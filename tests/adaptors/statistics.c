#include "mock.h"

/* Live, peak and total: first of bytes, then of blocks. */
#define CHECK_COUNTERS(counters, a, b, c, d, e, f) \
  do {                                             \
    const weir_allocation_counters got = counters; \
    CHECK_EQUAL(got.live_bytes, a);                \
    CHECK_EQUAL(got.peak_live_bytes, b);           \
    CHECK_EQUAL(got.total_bytes, c);               \
    CHECK_EQUAL(got.live_blocks, d);               \
    CHECK_EQUAL(got.peak_live_blocks, e);          \
    CHECK_EQUAL(got.total_blocks, f);              \
  } while (0)

static weir_any_resource* counting(weir_resource_ref upstream) {
  weir_any_resource* adaptor = NULL;
  CHECK_OK(weir_statistics_adaptor_create(upstream, &adaptor));
  return adaptor;
}

static weir_allocation_counters ask(weir_status (*function)(weir_resource_ref,
                                                            weir_allocation_counters*),
                                    const weir_any_resource* adaptor) {
  weir_allocation_counters counters = {.struct_size = sizeof counters};
  CHECK_OK(function(ref_of(adaptor), &counters));
  return counters;
}

#define NOW(adaptor) ask(weir_statistics_adaptor_get_counters, adaptor)
#define PUSH(adaptor) ask(weir_statistics_adaptor_push_scope, adaptor)
#define POP(adaptor) ask(weir_statistics_adaptor_pop_scope, adaptor)

static void sizes_count_as_requested_and_failures_do_not(void) {
  mock upstream = {.capacity = 1000};
  weir_any_resource* adaptor = counting(mock_ref(&upstream));
  void* first = take(adaptor, 100);
  give(adaptor, take(adaptor, 33), 33);
  CHECK_EQUAL(refusal(adaptor, 1000), WEIR_ERROR_OUT_OF_MEMORY);
  upstream.free_status = WEIR_ERROR_INVALID_ARGUMENT;
  CHECK(weir_deallocate_sync(ref_of(adaptor), first, 100, 0) != WEIR_OK);
  upstream.free_status = WEIR_OK;
  CHECK_COUNTERS(NOW(adaptor), 100, 133, 133, 1, 2, 2);
  give(adaptor, first, 100);
  CHECK_COUNTERS(NOW(adaptor), 0, 133, 133, 0, 2, 2);
  weir_any_resource_release(adaptor);
}

static void nested_scopes_start_at_zero_and_fold_into_their_parent(void) {
  mock upstream = {0};
  weir_any_resource* adaptor = counting(mock_ref(&upstream));
  void* outer = take(adaptor, 100);
  give(adaptor, take(adaptor, 900), 900);
  CHECK_COUNTERS(PUSH(adaptor), 100, 1000, 1000, 1, 2, 2);
  CHECK_COUNTERS(NOW(adaptor), 0, 0, 0, 0, 0, 0);
  void* middle = take(adaptor, 20);
  CHECK_COUNTERS(PUSH(adaptor), 20, 20, 20, 1, 1, 1);
  give(adaptor, take(adaptor, 50), 50);
  CHECK_COUNTERS(POP(adaptor), 0, 50, 50, 0, 1, 1);
  CHECK_COUNTERS(POP(adaptor), 20, 70, 70, 1, 2, 2);
  CHECK_COUNTERS(NOW(adaptor), 120, 1000, 1070, 2, 3, 4);
  give(adaptor, outer, 100);
  give(adaptor, middle, 20);
  weir_any_resource_release(adaptor);
}

static void a_scope_that_frees_older_blocks_goes_negative(void) {
  weir_any_resource* host = make_host();
  void* before_the_adaptor = take(host, 7);
  weir_any_resource* adaptor = counting(ref_of(host));
  void* before_the_scope = take(adaptor, 100);
  CHECK_OK(weir_statistics_adaptor_push_scope(ref_of(adaptor), NULL));
  give(adaptor, before_the_scope, 100);
  give(adaptor, before_the_adaptor, 7);
  CHECK_COUNTERS(POP(adaptor), -107, 0, 0, -2, 0, 0);
  CHECK_COUNTERS(NOW(adaptor), -7, 100, 100, -1, 1, 1);
  weir_any_resource_release(adaptor);
  weir_any_resource_release(host);
}

static void a_refused_push_or_pop_changes_no_scope(void) {
  mock upstream = {0};
  weir_allocation_counters unsized = {0};
  weir_any_resource* adaptor = counting(mock_ref(&upstream));
  const weir_resource_ref ref = ref_of(adaptor);
  CHECK_EQUAL(weir_statistics_adaptor_push_scope(ref, &unsized), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(weir_statistics_adaptor_pop_scope(ref, NULL), WEIR_ERROR_INVALID_STATE);
  CHECK_OK(weir_statistics_adaptor_push_scope(ref, NULL));
  CHECK_EQUAL(weir_statistics_adaptor_pop_scope(ref, &unsized), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_OK(weir_statistics_adaptor_pop_scope(ref, NULL));
  CHECK_EQUAL(weir_statistics_adaptor_get_counters(ref, NULL), WEIR_ERROR_INVALID_ARGUMENT);
  weir_any_resource_release(adaptor);
}

static void* push_and_take_1000(void* adaptor) {
  PUSH(adaptor);
  give(adaptor, take(adaptor, 1000), 1000);
  return NULL;
}

static void a_thread_pops_its_own_scope_before_anothers(void) {
  mock upstream = {0};
  weir_any_resource* adaptor = counting(mock_ref(&upstream));
  PUSH(adaptor);
  give(adaptor, take(adaptor, 5000), 5000);
  pthread_t other;
  CHECK(!pthread_create(&other, NULL, push_and_take_1000, adaptor) && !pthread_join(other, NULL));
  CHECK_COUNTERS(NOW(adaptor), 0, 5000, 6000, 0, 1, 2);
  CHECK_COUNTERS(POP(adaptor), 0, 5000, 6000, 0, 1, 2);
  CHECK_COUNTERS(POP(adaptor), 0, 1000, 1000, 0, 1, 1);
  CHECK_COUNTERS(NOW(adaptor), 0, 5000, 6000, 0, 1, 2);
  weir_any_resource_release(adaptor);
}

static void scopes_close_in_any_order(void) {
  enum { SCOPES = 6 };
  struct {
    uint64_t id;
    int64_t peak, total;
  } model[SCOPES] = {{0}};
  int64_t highest = 0;
  mock upstream = {0};
  weir_any_resource* adaptor = counting(mock_ref(&upstream));
  const weir_resource_ref ref = ref_of(adaptor);
  srand(1);
  for (int step = 0; step < 2000; ++step) {
    const int which = rand() % SCOPES, bytes = 1 + rand() % 10000;
    if (model[which].id) {
      weir_allocation_counters closed = {.struct_size = sizeof closed};
      CHECK_OK(weir_statistics_adaptor_close_scope(ref, model[which].id, &closed));
      CHECK_EQUAL(closed.peak_live_bytes, model[which].peak);
      CHECK_EQUAL(closed.total_bytes, model[which].total);
      CHECK_EQUAL(weir_statistics_adaptor_close_scope(ref, model[which].id, NULL),
                  WEIR_ERROR_INVALID_ARGUMENT);
      model[which].id = 0;
    } else {
      CHECK_OK(weir_statistics_adaptor_open_scope(ref, &model[which].id));
      model[which].peak = model[which].total = 0;
    }
    give(adaptor, take(adaptor, bytes), bytes);
    if (bytes > highest) highest = bytes;
    for (int i = 0; i < SCOPES; ++i) {
      if (bytes > model[i].peak) model[i].peak = bytes;
      model[i].total += bytes;
    }
  }
  while (weir_statistics_adaptor_pop_scope(ref, NULL) == WEIR_OK) continue;
  CHECK_EQUAL(NOW(adaptor).peak_live_bytes, highest);
  weir_any_resource_release(adaptor);
}

static void* churn_in_a_scope(void* adaptor) {
  CHECK_OK(weir_statistics_adaptor_push_scope(ref_of(adaptor), NULL));
  churn(adaptor);
  CHECK_OK(weir_statistics_adaptor_pop_scope(ref_of(adaptor), NULL));
  return NULL;
}

static void no_call_is_lost_between_threads(void) {
  weir_any_resource* host = make_host();
  weir_any_resource* adaptor = counting(ref_of(host));
  on_threads(churn_in_a_scope, adaptor);
  const int64_t calls = THREADS * CHURN_ROUNDS, peak = NOW(adaptor).peak_live_blocks;
  CHECK(peak >= 1 && peak <= THREADS);
  CHECK_COUNTERS(NOW(adaptor), 0, peak * CHURN_BYTES, calls * CHURN_BYTES, 0, peak, calls);
  weir_any_resource_release(adaptor);
  weir_any_resource_release(host);
}

int main(void) {
  RUN(sizes_count_as_requested_and_failures_do_not());
  RUN(nested_scopes_start_at_zero_and_fold_into_their_parent());
  RUN(a_scope_that_frees_older_blocks_goes_negative());
  RUN(a_refused_push_or_pop_changes_no_scope());
  RUN(a_thread_pops_its_own_scope_before_anothers());
  RUN(scopes_close_in_any_order());
  RUN(no_call_is_lost_between_threads());
  return 0;
}
