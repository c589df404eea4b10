/* Driver calls as the CUDA runtime makes them: each is found by cuGetProcAddress. */
#ifndef WEIR_TESTS_DRIVER_CALLS_H
#define WEIR_TESTS_DRIVER_CALLS_H

#include <weir_kit.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2 };
enum { RELEASE_THRESHOLD = 4, RESERVED_NOW = 5, USED_NOW = 7 };
enum { PER_THREAD_FORM = 2 };

/* Every argument of the calls that are made is an integer or a pointer. */
typedef int (*driver_function)(size_t, size_t, size_t, size_t, size_t);
typedef void (*any_function)(void);

typedef struct {
  char bytes[64];
} ipc_handle;

typedef struct {
  int kind, device;
} location;

typedef struct {
  const char* name;
  void (*run)(void);
} scenario;

static inline any_function find(const char* name, uint64_t form) {
  any_function found;
  KIT_CALL(cuGetProcAddress_v2, (const char*, any_function*, int, uint64_t, void*),
           (name, &found, 12000, form, NULL));
  KIT_REQUIRE(found != NULL);
  return found;
}

#define CALL_WITH(form, name, a, b, c, d, e, ...)                                          \
  ((driver_function)find(#name, form))((size_t)(a), (size_t)(b), (size_t)(c), (size_t)(d), \
                                       (size_t)(e))
/* CU(cuMemAlloc, &block, 100) gives the driver's code. */
#define CU(...) CALL_WITH(0, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define CU_PER_THREAD(...) CALL_WITH(PER_THREAD_FORM, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define MUST(...) KIT_REQUIRE(CU(__VA_ARGS__) == 0)

static inline char* allocate(size_t bytes) {
  char* block;
  MUST(cuMemAlloc, &block, bytes);
  return block;
}

static inline char* allocate_on(kit_stream stream, size_t bytes) {
  char* block;
  MUST(cuMemAllocAsync, &block, bytes, stream);
  return block;
}

static inline char* allocate_pinned(size_t bytes) {
  char* block;
  MUST(cuMemAllocHost, &block, bytes);
  return block;
}

static inline size_t free_memory(void) {
  size_t available, total;
  MUST(cuMemGetInfo, &available, &total);
  return available;
}

static inline void* default_pool(void) {
  void* pool;
  MUST(cuDeviceGetDefaultMemPool, &pool, 0);
  return pool;
}

static inline size_t pool_attribute(int attribute) {
  size_t value;
  MUST(cuMemPoolGetAttribute, default_pool(), attribute, &value);
  return value;
}

static inline int open_handle(char** block, ipc_handle handle) {
  return ((int (*)(char**, ipc_handle, unsigned))find("cuIpcOpenMemHandle", 0))(block, handle, 1);
}

/* Takes up CUDA again after a reset or the last release. */
static inline void start_again(void) {
  memset(kit_shared(), 0, sizeof(kit_state));
  kit_init();
}

/* For mistakes that are made on purpose, and which the simulator would report. */
static inline void expect_faults(int expected) {
  void (*set)(const char*, uint64_t);
  void* address = kit_symbol("weir_sim_set");
  memcpy(&set, &address, sizeof address);
  if (set) set("expect_faults", expected);
}

/* Runs the scenario that is named, or lists them all. */
static inline int run_scenario(const char* name, const scenario* all, size_t count) {
  size_t i;
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (i = 0; i < count; ++i) {
    if (!name) {
      puts(all[i].name);
    } else if (strcmp(name, all[i].name) == 0) {
      kit_init();
      all[i].run();
      return 0;
    }
  }
  return name != NULL;
}

#endif
