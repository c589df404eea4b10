/* Every adaptor, set up so that it refuses nothing. */
#ifndef WEIR_TESTS_ADAPTORS_KINDS_H
#define WEIR_TESTS_ADAPTORS_KINDS_H

#include "check.h"

static inline weir_status give_up(void* user_data, size_t bytes, size_t attempt, int32_t* retry) {
  (void)user_data, (void)bytes, (void)attempt;
  *retry = 0;
  return WEIR_OK;
}

static inline weir_status add_limit(weir_resource_ref upstream, weir_any_resource** out) {
  return weir_limit_adaptor_create(upstream, WEIR_UNLIMITED, 0, out);
}

static inline weir_status add_tracking(weir_resource_ref upstream, weir_any_resource** out) {
  return weir_tracking_adaptor_create(upstream, false, out);
}

static inline weir_status add_logging(weir_resource_ref upstream, weir_any_resource** out) {
  return weir_logging_adaptor_create(upstream, "/dev/null", false, out);
}

static inline weir_status add_callback(weir_resource_ref upstream, weir_any_resource** out) {
  return weir_failure_callback_adaptor_create(upstream, 3, give_up, NULL, NULL, out);
}

static inline weir_status add_alignment(weir_resource_ref upstream, weir_any_resource** out) {
  return weir_alignment_adaptor_create(upstream, 256, 0, out);
}

static inline weir_status add_fallback(weir_resource_ref upstream, weir_any_resource** out) {
  return weir_fallback_adaptor_create(upstream, upstream, out);
}

static inline weir_status add_routing(weir_resource_ref upstream, weir_any_resource** out) {
  return weir_routing_adaptor_create(upstream, upstream, 1000, out);
}

typedef struct adaptor_kind {
  const char* name;
  weir_status (*add)(weir_resource_ref upstream, weir_any_resource** out);
} adaptor_kind;

enum { ADAPTOR_KINDS = 10 };

static const adaptor_kind adaptor_kinds[ADAPTOR_KINDS] = {
    {"limit", add_limit},
    {"statistics", weir_statistics_adaptor_create},
    {"tracking", add_tracking},
    {"logging", add_logging},
    {"failure callback", add_callback},
    {"alignment", add_alignment},
    {"prefetch", weir_prefetch_adaptor_create},
    {"lock", weir_lock_adaptor_create},
    {"fallback", add_fallback},
    {"routing", add_routing},
};

/* All ten, from kind `first` in steps of `step`, which shares no factor with ten. */
static inline weir_any_resource* stack_all(weir_resource_ref upstream, int first, int step) {
  weir_any_resource* top = NULL;
  for (int i = 0; i < ADAPTOR_KINDS; ++i) {
    weir_any_resource* below = top;
    CHECK_OK(adaptor_kinds[(first + i * step) % ADAPTOR_KINDS].add(upstream, &top));
    weir_any_resource_release(below);
    upstream = weir_any_resource_ref(top);
  }
  return top;
}

#endif
