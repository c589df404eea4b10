/* What every adaptor, and any stack of them, passes on unchanged. */
#include "kinds.h"
#include "mock.h"

static void calls_reach_the_upstream_unchanged(weir_resource_ref adaptor, mock* upstream) {
  const size_t sizes[] = {100, 5000};
  for (int i = 0; i < 2; ++i) {
    void* block = NULL;
    upstream->sync_calls = 0;
    CHECK_OK(weir_allocate(adaptor, STREAM_A, sizes[i], 1024, &block));
    CHECK(upstream->last_stream == STREAM_A);
    CHECK_EQUAL(upstream->last_bytes, sizes[i]);
    CHECK_EQUAL(upstream->last_alignment, 1024);
    CHECK_OK(weir_deallocate(adaptor, STREAM_B, block, sizes[i], 1024));
    CHECK(upstream->last_stream == STREAM_B);
    CHECK_EQUAL(upstream->last_alignment, 1024);
    CHECK_EQUAL(upstream->sync_calls, 0);
    CHECK_OK(weir_allocate_sync(adaptor, sizes[i], 0, &block));
    CHECK_OK(weir_deallocate_sync(adaptor, block, sizes[i], 0));
    CHECK_EQUAL(upstream->sync_calls, 2);
  }
  CHECK_EQUAL(upstream->live_bytes, 0);
}

static void an_aligned_request_after_a_small_one_is_aligned(weir_resource_ref adaptor) {
  for (size_t alignment = 512; alignment <= 2 * MIB; alignment *= 8) {
    void *small = NULL, *aligned = NULL;
    CHECK_OK(weir_allocate(adaptor, STREAM_A, 1, 0, &small));
    CHECK_OK(weir_allocate(adaptor, STREAM_A, 1536, alignment, &aligned));
    CHECK_EQUAL((uintptr_t)aligned % alignment, 0);
    CHECK_OK(weir_deallocate(adaptor, STREAM_A, small, 1, 0));
    CHECK_OK(weir_deallocate(adaptor, STREAM_A, aligned, 1536, alignment));
  }
}

static void properties_are_the_upstreams(weir_resource_ref adaptor, const mock* upstream) {
  int colour = 0;
  CHECK(weir_resource_has_property(adaptor, WEIR_PROPERTY_HOST_ACCESSIBLE));
  CHECK(!weir_resource_has_property(adaptor, WEIR_PROPERTY_DEVICE_ACCESSIBLE));
  CHECK(weir_resource_has_property(adaptor, WEIR_PROPERTY_STREAM_ORDERED));
  CHECK_OK(weir_resource_get_property(adaptor, "test.colour", &colour, sizeof colour));
  CHECK_EQUAL(colour, upstream->colour);
}

static void failures_keep_their_status_and_the_block(weir_any_resource* adaptor, mock* upstream) {
  upstream->allocate_status = WEIR_ERROR_CUDA;
  CHECK_EQUAL(refusal(adaptor, 5000), WEIR_ERROR_CUDA);
  upstream->allocate_status = WEIR_ERROR_OUT_OF_MEMORY;
  CHECK_EQUAL(refusal(adaptor, 5000), WEIR_ERROR_OUT_OF_MEMORY);
  upstream->allocate_status = WEIR_OK;
  void* block = take(adaptor, 5000);
  upstream->free_status = WEIR_ERROR_INVALID_ARGUMENT;
  CHECK_EQUAL(weir_deallocate_sync(ref_of(adaptor), block, 5000, 0), WEIR_ERROR_INVALID_ARGUMENT);
  upstream->free_status = WEIR_OK;
  give(adaptor, block, 5000);
  CHECK_EQUAL(upstream->live_bytes, 0);
}

static void is_transparent(weir_any_resource* adaptor, mock* upstream) {
  calls_reach_the_upstream_unchanged(ref_of(adaptor), upstream);
  an_aligned_request_after_a_small_one_is_aligned(ref_of(adaptor));
  properties_are_the_upstreams(ref_of(adaptor), upstream);
  failures_keep_their_status_and_the_block(adaptor, upstream);
}

static void an_adaptor_owns_its_upstream_and_is_transparent(const adaptor_kind* kind) {
  mock upstream = {.colour = 7};
  weir_any_resource *owner = NULL, *adaptor = NULL;
  weir_resource_ref behind;
  CHECK_OK(weir_resource_ref_promote(mock_ref(&upstream), &owner));
  CHECK_OK(kind->add(ref_of(owner), &adaptor));
  weir_any_resource_release(owner);
  is_transparent(adaptor, &upstream);
  CHECK_OK(weir_resource_get_upstream(ref_of(adaptor), &behind));
  CHECK(weir_resource_equal(behind, mock_ref(&upstream)));
  CHECK(!weir_resource_equal(ref_of(adaptor), behind));
  CHECK(upstream.owners > 0);
  weir_any_resource_release(adaptor);
  CHECK_EQUAL(upstream.owners, 0);
}

static void a_synchronous_upstream_stays_synchronous(const adaptor_kind* kind) {
  mock upstream = {.synchronous_only = true};
  weir_any_resource* adaptor = NULL;
  void* block = NULL;
  CHECK_OK(kind->add(mock_ref(&upstream), &adaptor));
  CHECK(!weir_resource_has_property(ref_of(adaptor), WEIR_PROPERTY_STREAM_ORDERED));
  CHECK_EQUAL(weir_allocate(ref_of(adaptor), STREAM_A, 8, 0, &block), WEIR_ERROR_MISSING_PROPERTY);
  give(adaptor, take(adaptor, 8), 8);
  weir_any_resource_release(adaptor);
}

static void a_bad_upstream_or_result_is_refused(const adaptor_kind* kind) {
  mock upstream = {0};
  weir_resource_vtable no_retain = *mock_ref(&upstream).vtable;
  no_retain.retain = NULL;
  const weir_resource_ref null = {NULL, NULL}, borrowed = {&upstream, &no_retain};
  weir_any_resource* adaptor = NULL;
  CHECK_EQUAL(kind->add(null, &adaptor), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(kind->add(borrowed, &adaptor), WEIR_ERROR_UNSUPPORTED);
  CHECK_EQUAL(kind->add(mock_ref(&upstream), NULL), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK(adaptor == NULL);
}

static void adaptors_stack_in_any_order_and_each_is_found(void) {
  const int steps[] = {1, 3, 7, 9};
  for (int order = 0; order < 4 * ADAPTOR_KINDS; ++order) {
    mock upstream = {.colour = 3};
    weir_any_resource* stack = stack_all(mock_ref(&upstream), order / 4, steps[order % 4]);
    is_transparent(stack, &upstream);

    weir_allocation_counters counters = {.struct_size = sizeof counters};
    size_t limited = 0, blocks = 0, bytes = 0;
    void* block = take(stack, 300);
    CHECK_OK(weir_statistics_adaptor_get_counters(ref_of(stack), &counters));
    CHECK_OK(weir_limit_adaptor_get_live_bytes(ref_of(stack), &limited));
    CHECK_OK(weir_tracking_adaptor_get_outstanding(ref_of(stack), &blocks, &bytes));
    CHECK_OK(weir_logging_adaptor_flush(ref_of(stack)));
    CHECK_EQUAL(counters.live_bytes, 300);
    CHECK_EQUAL(limited, 512);
    CHECK_EQUAL(bytes, 300);
    give(stack, block, 300);
    weir_any_resource_release(stack);
  }
}

static void asking_a_stack_for_an_adaptor_it_lacks_names_it(void) {
  mock upstream = {0};
  CHECK_EQUAL(weir_limit_adaptor_set_limit(mock_ref(&upstream), 1), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("not a limit adaptor");
}

static void minimum_alignment_applies_from_its_threshold_and_lowers_none(void) {
  /* A size, its alignment as asked, and as the upstream must see it. */
  const size_t cases[][3] = {{999, 0, 256}, {1000, 0, 4096}, {1000, 8, 4096}, {1000, 8192, 8192}};
  mock upstream = {0};
  weir_any_resource* adaptor = NULL;
  CHECK_EQUAL(weir_alignment_adaptor_create(mock_ref(&upstream), 3000, 0, &adaptor),
              WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("3000");
  CHECK_OK(weir_alignment_adaptor_create(mock_ref(&upstream), 4096, 1000, &adaptor));
  for (int i = 0; i < 4; ++i) {
    void* block = NULL;
    CHECK_OK(weir_allocate(ref_of(adaptor), STREAM_A, cases[i][0], cases[i][1], &block));
    CHECK_EQUAL(upstream.last_alignment, cases[i][2]);
    CHECK_EQUAL(upstream.last_bytes, cases[i][0]);
    CHECK_OK(weir_deallocate(ref_of(adaptor), STREAM_A, block, cases[i][0], cases[i][1]));
    CHECK_EQUAL(upstream.last_alignment, cases[i][2]);
  }
  weir_any_resource_release(adaptor);
}

int main(void) {
  for (const adaptor_kind* kind = adaptor_kinds; kind < adaptor_kinds + ADAPTOR_KINDS; ++kind) {
    printf("== %s\n", kind->name);
    RUN(an_adaptor_owns_its_upstream_and_is_transparent(kind));
    RUN(a_synchronous_upstream_stays_synchronous(kind));
    RUN(a_bad_upstream_or_result_is_refused(kind));
  }
  RUN(adaptors_stack_in_any_order_and_each_is_found());
  RUN(asking_a_stack_for_an_adaptor_it_lacks_names_it());
  RUN(minimum_alignment_applies_from_its_threshold_and_lowers_none());
  return 0;
}
