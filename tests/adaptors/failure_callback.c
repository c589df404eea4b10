#include "mock.h"

typedef struct handler {
  weir_any_resource* adaptor;
  void (*act)(struct handler*);
  weir_status status;
  int32_t retry;
  void* spare; /* a block of 600 bytes */
  size_t calls;
  size_t bytes;
  size_t attempt;
  int destroyed;
} handler;

static weir_status handle(void* user_data, size_t bytes, size_t attempt, int32_t* retry) {
  handler* self = user_data;
  ++self->calls;
  self->bytes = bytes;
  self->attempt = attempt;
  if (self->act != NULL) self->act(self);
  if (self->status != WEIR_OK) weir_set_last_error_message("the handler broke");
  *retry = self->retry;
  return self->status;
}

static void destroy(void* user_data) { ++((handler*)user_data)->destroyed; }

static void install(handler* self, weir_resource_ref upstream, size_t max_retries) {
  CHECK_OK(weir_failure_callback_adaptor_create(upstream, max_retries, handle, self, destroy,
                                                &self->adaptor));
}

static void free_the_spare(handler* self) { give(self->adaptor, self->spare, 600); }

static void the_callback_may_free_into_the_same_resource(void) {
  mock upstream = {.capacity = 1000};
  handler spiller = {.act = free_the_spare, .retry = 1};
  weir_any_resource* locked = NULL;
  void* block = NULL;
  CHECK_OK(weir_lock_adaptor_create(mock_ref(&upstream), &locked));
  install(&spiller, ref_of(locked), 5);
  spiller.spare = take(spiller.adaptor, 600);
  CHECK_OK(weir_allocate(ref_of(spiller.adaptor), STREAM_A, 700, 4096, &block));
  CHECK(spiller.calls == 1 && spiller.bytes == 700 && spiller.attempt == 1);
  CHECK(upstream.last_stream == STREAM_A && upstream.last_alignment == 4096);
  give(spiller.adaptor, block, 700);
  weir_any_resource_release(spiller.adaptor);
  weir_any_resource_release(locked);
}

static void retries_end_at_the_bound_or_when_the_callback_gives_up(void) {
  /* The bound, the callback's answer, its calls, and the upstream's. */
  const size_t cases[][4] = {{3, 1, 3, 4}, {0, 1, 0, 1}, {SIZE_MAX, 0, 1, 1}};
  for (int i = 0; i < 3; ++i) {
    mock upstream = {.capacity = 1};
    handler hopeful = {.retry = (int32_t)cases[i][1]};
    install(&hopeful, mock_ref(&upstream), cases[i][0]);
    CHECK_EQUAL(refusal(hopeful.adaptor, 2), WEIR_ERROR_OUT_OF_MEMORY);
    CHECK_MESSAGE_HAS("the mock is full");
    CHECK_EQUAL(hopeful.calls, cases[i][2]);
    CHECK_EQUAL(hopeful.attempt, cases[i][2]);
    CHECK_EQUAL(upstream.allocations, cases[i][3]);
    weir_any_resource_release(hopeful.adaptor);
  }
}

static void only_running_out_of_memory_calls_it(void) {
  mock upstream = {.allocate_status = WEIR_ERROR_CUDA};
  handler unused = {.retry = 1};
  install(&unused, mock_ref(&upstream), 3);
  CHECK_EQUAL(refusal(unused.adaptor, 2), WEIR_ERROR_CUDA);
  CHECK_EQUAL(unused.calls, 0);
  weir_any_resource_release(unused.adaptor);
}

static void a_failure_in_the_callback_reaches_the_caller(void) {
  mock upstream = {.capacity = 1};
  handler broken = {.status = WEIR_ERROR_CALLBACK, .retry = 1};
  install(&broken, mock_ref(&upstream), 3);
  CHECK_EQUAL(refusal(broken.adaptor, 2), WEIR_ERROR_CALLBACK);
  CHECK_MESSAGE_HAS("the handler broke");
  CHECK_EQUAL(broken.calls, 1);
  weir_any_resource_release(broken.adaptor);
}

static void ask_for_too_much(handler* self) {
  CHECK_EQUAL(refusal(self->adaptor, 5000), WEIR_ERROR_OUT_OF_MEMORY);
}

static void a_failed_request_in_the_callback_does_not_recurse(void) {
  mock upstream = {.capacity = 1};
  handler greedy = {.act = ask_for_too_much, .retry = 1};
  install(&greedy, mock_ref(&upstream), 2);
  for (int i = 0; i < 2; ++i) CHECK_EQUAL(refusal(greedy.adaptor, 2), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_EQUAL(greedy.calls, 4);
  weir_any_resource_release(greedy.adaptor);
}

static weir_status meet_the_others(void* barrier, size_t bytes, size_t attempt, int32_t* retry) {
  (void)bytes, (void)attempt;
  CHECK_EQUAL(*retry, 0);
  pthread_barrier_wait(barrier);
  return WEIR_OK;
}

static void* fail_once(void* adaptor) {
  CHECK_EQUAL(refusal(adaptor, 2), WEIR_ERROR_OUT_OF_MEMORY);
  return NULL;
}

/* Hangs if a lock is held around the callback. */
static void threads_are_in_the_callback_together(void) {
  mock upstream = {0};
  pthread_barrier_t barrier;
  weir_any_resource *full = NULL, *adaptor = NULL;
  pthread_barrier_init(&barrier, NULL, THREADS);
  CHECK_OK(weir_limit_adaptor_create(mock_ref(&upstream), 0, 0, &full));
  CHECK_OK(weir_failure_callback_adaptor_create(ref_of(full), 1, meet_the_others, &barrier, NULL,
                                                &adaptor));
  on_threads(fail_once, adaptor);
  weir_any_resource_release(adaptor);
  weir_any_resource_release(full);
}

static void the_data_is_destroyed_once_and_never_by_a_failed_creation(void) {
  mock upstream = {0};
  handler data = {0};
  const weir_resource_ref ref = mock_ref(&upstream), null = {NULL, NULL};
  weir_any_resource* other = NULL;
  CHECK(weir_failure_callback_adaptor_create(ref, 1, NULL, &data, destroy, &other) != WEIR_OK);
  CHECK(weir_failure_callback_adaptor_create(null, 1, handle, &data, destroy, &other) != WEIR_OK);
  CHECK(weir_failure_callback_adaptor_create(ref, 1, handle, &data, destroy, NULL) != WEIR_OK);
  install(&data, ref, 1);
  CHECK_OK(weir_any_resource_clone(data.adaptor, &other));
  weir_any_resource_release(data.adaptor);
  CHECK_EQUAL(data.destroyed, 0);
  weir_any_resource_release(other);
  CHECK_EQUAL(data.destroyed, 1);
}

int main(void) {
  RUN(the_callback_may_free_into_the_same_resource());
  RUN(retries_end_at_the_bound_or_when_the_callback_gives_up());
  RUN(only_running_out_of_memory_calls_it());
  RUN(a_failure_in_the_callback_reaches_the_caller());
  RUN(a_failed_request_in_the_callback_does_not_recurse());
  RUN(threads_are_in_the_callback_together());
  RUN(the_data_is_destroyed_once_and_never_by_a_failed_creation());
  return 0;
}
