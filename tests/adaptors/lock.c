#include <time.h>

#include "mock.h"

static weir_any_resource* adaptor;
static int inside;

static void check_alone(mock* self) {
  const struct timespec moment = {0, 1000};
  CHECK_EQUAL(__atomic_add_fetch(&inside, 1, __ATOMIC_SEQ_CST), 1);
  if (self->allocations % 64 == 0) nanosleep(&moment, NULL);
  __atomic_sub_fetch(&inside, 1, __ATOMIC_SEQ_CST);
}

static void one_thread_at_a_time_is_inside_the_upstream(void) {
  mock upstream = {.inside = check_alone};
  CHECK_OK(weir_lock_adaptor_create(mock_ref(&upstream), &adaptor));
  on_threads(churn, adaptor);
  CHECK_EQUAL(upstream.frees, THREADS * CHURN_ROUNDS);
  weir_any_resource_release(adaptor);
}

static void come_back_once(mock* self) {
  self->inside = NULL;
  CHECK(weir_resource_has_property(ref_of(adaptor), WEIR_PROPERTY_HOST_ACCESSIBLE));
  give(adaptor, take(adaptor, 8), 8);
}

static void the_upstream_may_call_its_own_adaptor(void) {
  mock upstream = {.inside = come_back_once};
  CHECK_OK(weir_lock_adaptor_create(mock_ref(&upstream), &adaptor));
  give(adaptor, take(adaptor, 8), 8);
  CHECK_EQUAL(upstream.frees, 2);
  weir_any_resource_release(adaptor);
}

int main(void) {
  RUN(one_thread_at_a_time_is_inside_the_upstream());
  RUN(the_upstream_may_call_its_own_adaptor());
  return 0;
}
