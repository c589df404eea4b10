/* What the tests of buffers and of BufferResource share. */
#ifndef WEIR_TESTS_BUFFER_FIXTURES_H
#define WEIR_TESTS_BUFFER_FIXTURES_H

#include <time.h>
#include <weir_kit.h>

#include "resources.h"

#define REF weir_any_resource_ref
#define CHECK_INVALID(call) CHECK_EQUAL(call, WEIR_ERROR_INVALID_ARGUMENT)
#define CHECK_BAD_STATE(call) CHECK_EQUAL(call, WEIR_ERROR_INVALID_STATE)
#define CHECK_NO_MEMORY(call) CHECK_EQUAL(call, WEIR_ERROR_OUT_OF_MEMORY)

/* For what another thread brings about. It gives up after 30 seconds. */
#define CHECK_SOON(condition)                                                \
  do {                                                                       \
    for (int tries = 0; tries < 30000 && !(condition); ++tries) pause_ms(1); \
    CHECK(condition);                                                        \
  } while (0)

/* Long enough that work which is not ordered after a delayed kernel overtakes it. */
enum { SLOW_MS = 20 };

static const weir_resource_ref null_ref = {NULL, NULL};

static inline void pause_ms(long ms) {
  const struct timespec time = {0, ms * 1000000};
  nanosleep(&time, NULL);
}

static inline weir_any_resource* made(weir_status (*make)(weir_any_resource**)) {
  weir_any_resource* resource = NULL;
  CHECK_OK(make(&resource));
  return resource;
}

static inline weir_buffer* make_buffer(weir_resource_ref ref, weir_stream stream, size_t bytes) {
  weir_buffer* buffer = NULL;
  CHECK_OK(weir_buffer_create(ref, stream, bytes, 0, &buffer));
  return buffer;
}

static inline void fill_bytes(weir_buffer* buffer, unsigned char value) {
  CHECK_OK(weir_buffer_fill(buffer, &value, 1));
}

/* Whether a range of a buffer in any memory repeats a pattern. */
static inline bool repeats(const weir_buffer* buffer, size_t offset, size_t bytes,
                           const void* pattern, size_t pattern_size) {
  unsigned char* seen = malloc(bytes);
  bool same = true;
  CHECK_OK(weir_buffer_read(buffer, offset, seen, bytes));
  CHECK_OK(weir_buffer_wait(buffer));
  for (size_t i = 0; i < bytes; ++i) {
    same &= seen[i] == ((const unsigned char*)pattern)[i % pattern_size];
  }
  free(seen);
  return same;
}

static inline bool holds(const weir_buffer* buffer, size_t bytes, unsigned char value) {
  return repeats(buffer, 0, bytes, &value, 1);
}

static inline bool write_done(const weir_buffer* buffer) {
  bool done = false;
  CHECK_OK(weir_buffer_is_write_done(buffer, &done));
  return done;
}

/* Looks up a control of weir_sim.h into a pointer of its type. */
#define SIM_CONTROL(pointer, name)                 \
  do {                                             \
    void* address = kit_symbol(name);              \
    CHECK(address != NULL);                        \
    memcpy(&(pointer), &address, sizeof(pointer)); \
  } while (0)

static inline uint64_t sim_get(const char* name) {
  uint64_t (*get)(const char*);
  SIM_CONTROL(get, "weir_sim_get");
  return get(name);
}

static inline uint64_t sim_calls(const char* function) {
  uint64_t (*calls)(const char*);
  SIM_CONTROL(calls, "weir_sim_calls");
  return calls(function);
}

/* Fails one call of a driver function, or with NULL of any, after `skip` have passed. */
static inline void sim_fail_once(const char* function, uint64_t skip) {
  void (*fail)(const char*, uint64_t, uint64_t, int);
  SIM_CONTROL(fail, "weir_sim_fail");
  fail(function, skip, 1, 999);
}

static inline void sim_stop_failing(void) {
  void (*stop)(void);
  SIM_CONTROL(stop, "weir_sim_stop_failing");
  stop();
}

static inline bool only_simulated(void) {
  if (!kit_is_simulated()) puts("  skipped: needs the simulated driver");
  return kit_is_simulated();
}

#endif
