/* Fallback and routing. */
#include "mock.h"

typedef weir_status (*combine)(weir_resource_ref, weir_resource_ref, weir_any_resource**);

static weir_status route_at_100(weir_resource_ref small, weir_resource_ref large,
                                weir_any_resource** out) {
  return weir_routing_adaptor_create(small, large, 100, out);
}

static weir_any_resource* pair(combine make, mock* first, mock* second) {
  weir_any_resource* adaptor = NULL;
  CHECK_OK(make(mock_ref(first), mock_ref(second), &adaptor));
  return adaptor;
}

static void fallback_serves_only_while_the_primary_is_full(void) {
  mock primary = {.capacity = 100}, secondary = {0};
  weir_any_resource* adaptor = pair(weir_fallback_adaptor_create, &primary, &secondary);
  void* first = take(adaptor, 100);
  void* second = take(adaptor, 100);
  give(adaptor, first, 100);
  CHECK(primary.live_bytes == 0 && secondary.live_bytes == 100);
  first = take(adaptor, 100);
  give(adaptor, second, 100);
  CHECK(primary.live_bytes == 100 && secondary.live_bytes == 0);
  give(adaptor, first, 100);
  weir_any_resource_release(adaptor);
}

static void fallback_hides_no_other_failure_and_explains_both(void) {
  mock primary = {.allocate_status = WEIR_ERROR_CUDA}, secondary = {.capacity = 1};
  weir_any_resource* adaptor = pair(weir_fallback_adaptor_create, &primary, &secondary);
  CHECK_EQUAL(refusal(adaptor, 1), WEIR_ERROR_CUDA);
  CHECK_EQUAL(secondary.allocations, 0);
  primary.allocate_status = WEIR_ERROR_OUT_OF_MEMORY;
  CHECK_EQUAL(refusal(adaptor, 2), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_MESSAGE_HAS("(out of memory); and in the fallback: the mock is full");
  secondary.allocate_status = WEIR_ERROR_UNSUPPORTED;
  CHECK_EQUAL(refusal(adaptor, 2), WEIR_ERROR_UNSUPPORTED);
  weir_any_resource_release(adaptor);
}

static void routing_splits_at_the_threshold_and_never_falls_back(void) {
  mock small = {.capacity = 100}, large = {0};
  weir_any_resource* adaptor = pair(route_at_100, &small, &large);
  void* at = take(adaptor, 100);
  void* above = take(adaptor, 101);
  CHECK(small.live_bytes == 100 && large.live_bytes == 101);
  CHECK_EQUAL(refusal(adaptor, 1), WEIR_ERROR_OUT_OF_MEMORY);
  give(adaptor, at, 100);
  give(adaptor, above, 101);
  CHECK(small.frees == 1 && large.frees == 1);
  weir_any_resource_release(adaptor);
}

static void a_refused_free_goes_to_the_owner_and_so_does_the_next(combine make) {
  mock first = {.capacity = 100}, second = {.free_status = WEIR_ERROR_INVALID_ARGUMENT};
  weir_any_resource* adaptor = pair(make, &first, &second);
  void* block = take(adaptor, 200);
  CHECK_EQUAL(weir_deallocate_sync(ref_of(adaptor), block, 50, 0), WEIR_ERROR_INVALID_ARGUMENT);
  second.free_status = WEIR_OK;
  give(adaptor, block, 200);
  CHECK(first.frees == 0 && second.frees == 1);
  weir_any_resource_release(adaptor);
}

static void a_property_needs_both_upstreams_to_agree(combine make) {
  /* The two colours, and the adaptor's or 0. */
  const int cases[][3] = {{5, 5, 5}, {5, 6, 0}, {5, 0, 0}, {0, 5, 0}};
  for (int i = 0; i < 4; ++i) {
    mock first = {.colour = cases[i][0]}, second = {.colour = cases[i][1]};
    weir_any_resource* adaptor = pair(make, &first, &second);
    int colour = 0;
    CHECK_EQUAL(weir_resource_get_property(ref_of(adaptor), "test.colour", &colour, sizeof colour),
                cases[i][2] ? WEIR_OK : WEIR_ERROR_MISSING_PROPERTY);
    CHECK_EQUAL(colour, cases[i][2]);
    weir_any_resource_release(adaptor);
  }
}

static void one_synchronous_upstream_makes_every_call_synchronous(combine make) {
  mock first = {0}, second = {.synchronous_only = true};
  weir_any_resource* adaptor = pair(make, &first, &second);
  void* block = NULL;
  CHECK(!weir_resource_has_property(ref_of(adaptor), WEIR_PROPERTY_STREAM_ORDERED));
  CHECK_EQUAL(weir_allocate(ref_of(adaptor), STREAM_A, 8, 0, &block), WEIR_ERROR_MISSING_PROPERTY);
  weir_any_resource_release(adaptor);
}

static void memory_that_nobody_could_rely_on_reaching_is_refused(combine make) {
  mock host = {0}, device = {.access = WEIR_PROPERTY_DEVICE_ACCESSIBLE};
  weir_any_resource* adaptor = NULL;
  CHECK_EQUAL(make(mock_ref(&device), mock_ref(&host), &adaptor), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("only host accessible");
  CHECK(host.owners == 0 && device.owners == 0);
}

/* Both limits draw on one heap, so an address passes from one side to the other all the time. */
static void frees_find_their_owner_between_threads(void) {
  weir_any_resource *host = make_host(), *sides[2], *adaptor = NULL;
  CHECK_OK(weir_limit_adaptor_create(ref_of(host), CHURN_BYTES, 0, &sides[0]));
  CHECK_OK(weir_limit_adaptor_create(ref_of(host), THREADS * CHURN_BYTES, 0, &sides[1]));
  CHECK_OK(weir_fallback_adaptor_create(ref_of(sides[0]), ref_of(sides[1]), &adaptor));
  on_threads(churn, adaptor);
  for (int i = 0; i < 2; ++i) {
    size_t live = 1;
    CHECK_OK(weir_limit_adaptor_get_live_bytes(ref_of(sides[i]), &live));
    CHECK_EQUAL(live, 0);
    weir_any_resource_release(sides[i]);
  }
  weir_any_resource_release(adaptor);
  weir_any_resource_release(host);
}

int main(void) {
  const combine both[] = {weir_fallback_adaptor_create, route_at_100};
  RUN(fallback_serves_only_while_the_primary_is_full());
  RUN(fallback_hides_no_other_failure_and_explains_both());
  RUN(routing_splits_at_the_threshold_and_never_falls_back());
  for (int i = 0; i < 2; ++i) {
    RUN(a_refused_free_goes_to_the_owner_and_so_does_the_next(both[i]));
    RUN(a_property_needs_both_upstreams_to_agree(both[i]));
    RUN(one_synchronous_upstream_makes_every_call_synchronous(both[i]));
    RUN(memory_that_nobody_could_rely_on_reaching_is_refused(both[i]));
  }
  RUN(frees_find_their_owner_between_threads());
  return 0;
}
