#include <unistd.h>

#include "mock.h"

static weir_any_resource* tracking(weir_resource_ref upstream, bool stacks) {
  weir_any_resource* adaptor = NULL;
  CHECK_OK(weir_tracking_adaptor_create(upstream, stacks, &adaptor));
  return adaptor;
}

static void check_outstanding(const weir_any_resource* adaptor, size_t blocks, size_t bytes) {
  size_t found_blocks = 99, found_bytes = 99;
  CHECK_OK(weir_tracking_adaptor_get_outstanding(ref_of(adaptor), &found_blocks, &found_bytes));
  CHECK_EQUAL(found_blocks, blocks);
  CHECK_EQUAL(found_bytes, bytes);
}

static void a_bad_free_never_reaches_the_upstream(void) {
  mock upstream = {0};
  weir_any_resource* adaptor = tracking(mock_ref(&upstream), false);
  const weir_resource_ref ref = ref_of(adaptor);
  char* block = take(adaptor, 100);
  CHECK_EQUAL(weir_deallocate_sync(ref, block, 99, 0), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("100 bytes, not 99");
  CHECK_EQUAL(weir_deallocate_sync(ref, block + 1, 100, 0), WEIR_ERROR_INVALID_ARGUMENT);
  check_outstanding(adaptor, 1, 100);
  give(adaptor, block, 100);
  CHECK_EQUAL(weir_deallocate_sync(ref, block, 100, 0), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("already freed");
  CHECK_EQUAL(upstream.frees, 1);
  weir_any_resource_release(adaptor);
}

typedef struct visit {
  weir_resource_ref adaptor;
  size_t seen;
} visit;

/* Expects sizes 1, 2, 3 and so on, and stops at the fortieth. */
static weir_status free_in_turn(void* user_data, const weir_tracked_block* block) {
  visit* state = user_data;
  CHECK_EQUAL(block->struct_size, sizeof *block);
  CHECK_EQUAL(block->bytes, ++state->seen);
  CHECK(block->stream == STREAM_A && block->stack == NULL && block->alignment == 512);
  CHECK_OK(weir_deallocate_sync(state->adaptor, block->ptr, block->bytes, block->alignment));
  return state->seen == 40 ? WEIR_ERROR_CALLBACK : WEIR_OK;
}

static void a_visitor_sees_blocks_oldest_first_and_may_free_them_or_stop(void) {
  mock upstream = {0};
  weir_any_resource* adaptor = tracking(mock_ref(&upstream), false);
  visit state = {ref_of(adaptor), 0};
  for (size_t bytes = 1; bytes <= 41; ++bytes) {
    void* block = NULL;
    CHECK_OK(weir_allocate(state.adaptor, STREAM_A, bytes, 512, &block));
  }
  CHECK_EQUAL(weir_tracking_adaptor_visit(state.adaptor, NULL, NULL), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(weir_tracking_adaptor_visit(state.adaptor, free_in_turn, &state),
              WEIR_ERROR_CALLBACK);
  check_outstanding(adaptor, 1, 41);
  CHECK_OK(weir_tracking_adaptor_visit(state.adaptor, free_in_turn, &state));
  check_outstanding(adaptor, 0, 0);
  weir_any_resource_release(adaptor);
}

static void the_report_has_a_line_for_each_block(void) {
  mock upstream = {0};
  weir_any_resource* adaptor = tracking(mock_ref(&upstream), false);
  void* first = take(adaptor, 100);
  void* second = take(adaptor, 7);
  char expected[100];
  char* text = NULL;
  snprintf(expected, sizeof expected, "%p: 100 B\n%p: 7 B\n", first, second);
  CHECK_OK(weir_tracking_adaptor_report(ref_of(adaptor), &text));
  CHECK_EQUAL(strcmp(text, expected), 0);
  weir_string_free(text);
  give(adaptor, first, 100);
  give(adaptor, second, 7);
  weir_any_resource_release(adaptor);
}

__attribute__((noinline)) void* the_forgetful_caller(const weir_any_resource* adaptor) {
  void* block = take(adaptor, 123);
  CHECK(block != NULL);
  return block;
}

static weir_status expect_the_caller(void* user_data, const weir_tracked_block* block) {
  CHECK(strstr(block->stack, "the_forgetful_caller") != NULL);
  ++*(int*)user_data;
  return WEIR_OK;
}

static void a_leak_is_reported_at_release_with_the_function_that_made_it(void) {
  static char text[1 << 16];
  mock upstream = {0};
  int seen = 0;
  weir_any_resource* adaptor = tracking(mock_ref(&upstream), true);
  void* leaked = the_forgetful_caller(adaptor);
  CHECK_OK(weir_tracking_adaptor_visit(ref_of(adaptor), expect_the_caller, &seen));
  CHECK_EQUAL(seen, 1);

  FILE* captured = tmpfile();
  const int saved = dup(STDERR_FILENO);
  dup2(fileno(captured), STDERR_FILENO);
  weir_any_resource_release(adaptor);
  dup2(saved, STDERR_FILENO);
  rewind(captured);
  CHECK(fread(text, 1, sizeof text - 1, captured) > 0);
  fclose(captured);
  CHECK(strstr(text, "123 bytes leaked in 1 block") != NULL);
  CHECK(strstr(text, "the_forgetful_caller") != NULL);
  CHECK_EQUAL(upstream.frees, 0);
  free(leaked);
}

/* Frees into one slot, and has another allocation take it before the free returns. */
static weir_any_resource* racing;
static weir_status one_slot_allocate(void* slot, size_t bytes, size_t alignment, void** out) {
  (void)bytes, (void)alignment;
  *out = slot;
  return WEIR_OK;
}

static weir_status one_slot_free(void* slot, void* ptr, size_t bytes, size_t alignment) {
  (void)slot, (void)alignment;
  if (bytes == 1) CHECK(take(racing, 2) == ptr);
  return WEIR_OK;
}

static void an_address_reused_before_its_free_returns_stays_tracked(void) {
  const weir_resource_vtable table = {.struct_size = sizeof table,
                                      .allocate_sync = one_slot_allocate,
                                      .deallocate_sync = one_slot_free};
  weir_any_resource* upstream = NULL;
  CHECK_OK(weir_user_resource_create((void*)0x1000, &table, &upstream));
  racing = tracking(ref_of(upstream), false);
  void* block = take(racing, 1);
  give(racing, block, 1);
  check_outstanding(racing, 1, 2);
  give(racing, block, 2);
  weir_any_resource_release(racing);
  weir_any_resource_release(upstream);
}

int main(void) {
  RUN(a_bad_free_never_reaches_the_upstream());
  RUN(a_visitor_sees_blocks_oldest_first_and_may_free_them_or_stop());
  RUN(the_report_has_a_line_for_each_block());
  RUN(a_leak_is_reported_at_release_with_the_function_that_made_it());
  RUN(an_address_reused_before_its_free_returns_stays_tracked());
  return 0;
}
