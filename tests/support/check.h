/* Assertions for the C, C++ and CUDA tests. The first failure ends the program. */
#ifndef WEIR_TESTS_CHECK_H
#define WEIR_TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/weir.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define CHECK(condition) check_equal(!!(condition), 1, #condition, __FILE__, __LINE__)
#define CHECK_EQUAL(actual, expected) \
  check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK_EQUAL(call, WEIR_OK)
#define CHECK_MESSAGE_HAS(text) CHECK(strstr(weir_last_error_message(), text) != NULL)

/* Names a step before it runs, so that a crash shows where it was. */
#define RUN(call) (printf("%s\n", #call), fflush(stdout), call)

static inline void check_equal(long long actual, long long expected, const char* text,
                               const char* file, int line) {
  if (actual == expected) return;
  fflush(stdout);
  fprintf(stderr, "%s:%d: %s is %lld, not %lld\n  Weir's last error: %s\n", file, line, text,
          actual, expected, weir_last_error_message());
  _Exit(1);
}

/* Where the scripts know that a test can run they set WEIR_TESTS_MUST_RUN, and a skip fails. */
static inline void skip(const char* reason) {
  printf("cannot run: %s\n", reason);
  exit(getenv("WEIR_TESTS_MUST_RUN") != NULL ? 1 : 77);
}

static inline void skip_without_driver(void) {
  weir_any_resource* device = NULL;
  const weir_status status = weir_device_resource_create(0, &device);
  if (status == WEIR_ERROR_NO_DRIVER) skip(weir_last_error_message());
  CHECK_OK(status);
  weir_any_resource_release(device);
}

#endif
