/* Streams, kernels, gates and captures for C and C++ tests. It needs no CUDA header, and works
 * alike on a GPU and under scripts/simulate. Link with -ldl. A failed driver call ends the test. */
#ifndef WEIR_KIT_H
#define WEIR_KIT_H

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir_kit_kernels.h"

/* The exit status that ctest is told to report as skipped. */
#define KIT_SKIPPED 77

#define KIT_REQUIRE(condition) \
  ((condition)                 \
       ? (void)0               \
       : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), exit(1)))

/* Calls a driver function that must succeed: KIT_CALL(cuInit, (unsigned), (0)). */
#define KIT_CALL(name, parameters, arguments)                                      \
  do {                                                                             \
    int(*kit_function) parameters;                                                 \
    void* kit_address = kit_symbol(#name);                                         \
    int kit_code;                                                                  \
    KIT_REQUIRE(kit_address != NULL);                                              \
    memcpy(&kit_function, &kit_address, sizeof kit_address);                       \
    if ((kit_code = kit_function arguments) != 0) {                                \
      fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #name, kit_code); \
      exit(1);                                                                     \
    }                                                                              \
  } while (0)

typedef struct CUstream_st* kit_stream;
typedef struct CUgraphExec_st* kit_graph;
typedef volatile uint32_t* kit_gate;

enum { KIT_CAPTURE_GLOBAL, KIT_CAPTURE_THREAD_LOCAL, KIT_CAPTURE_RELAXED };
enum { KIT_FILL, KIT_CHECK, KIT_DELAY, KIT_GATE, KIT_KERNELS };
enum { KIT_MAX_GATES = 1000 };

typedef struct {
  void* context;
  void* kernels[KIT_KERNELS];
  /* Pinned: the count of wrong words, then two flags for each gate. */
  uint32_t* words;
  int gates;
} kit_state;

static inline kit_state* kit_shared(void) {
  static kit_state state;
  return &state;
}

/* A function of the driver, or of weir_sim.h; NULL if there is none. */
static inline void* kit_symbol(const char* name) {
  static void* driver;
  if (!driver) driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver ? dlsym(driver, name) : NULL;
}

static inline int kit_is_simulated(void) { return kit_symbol("weir_sim_get") != NULL; }

/* Makes device 0 current on this thread. Call it first on the main thread, then on any other.
 * With no driver, the test ends as skipped. */
static inline void kit_init(void) {
  static const char* const names[] = {"weir_fill", "weir_check", "weir_delay", "weir_gate"};
  const size_t bytes = (1 + 2 * KIT_MAX_GATES) * sizeof(uint32_t);
  kit_state* kit = kit_shared();
  void* module;
  int i;
  if (!kit_symbol("cuInit")) {
    fputs("skipped: there is no CUDA driver; use scripts/simulate\n", stderr);
    exit(KIT_SKIPPED);
  }
  if (!kit->context) {
    KIT_CALL(cuInit, (unsigned), (0));
    KIT_CALL(cuDevicePrimaryCtxRetain, (void**, int), (&kit->context, 0));
  }
  KIT_CALL(cuCtxSetCurrent, (void*), (kit->context));
  if (kit->words) return;
  KIT_CALL(cuModuleLoadData, (void**, const void*), (&module, kit_ptx));
  for (i = 0; i < KIT_KERNELS; ++i) {
    KIT_CALL(cuModuleGetFunction, (void**, void*, const char*),
             (&kit->kernels[i], module, names[i]));
  }
  KIT_CALL(cuMemHostAlloc, (uint32_t**, size_t, unsigned), (&kit->words, bytes, 3));
  memset(kit->words, 0, bytes);
}

/* A non-blocking stream. */
static inline kit_stream kit_stream_create(void) {
  kit_stream stream;
  KIT_CALL(cuStreamCreate, (kit_stream*, unsigned), (&stream, 1));
  return stream;
}

static inline void kit_stream_destroy(kit_stream stream) {
  KIT_CALL(cuStreamDestroy_v2, (kit_stream), (stream));
}

static inline void kit_synchronize(kit_stream stream) {
  KIT_CALL(cuStreamSynchronize, (kit_stream), (stream));
}

/* Orders `stream` after what `other` holds now. In a capture this forks or joins. */
static inline void kit_wait_for(kit_stream stream, kit_stream other) {
  void* event;
  KIT_CALL(cuEventCreate, (void**, unsigned), (&event, 2));
  KIT_CALL(cuEventRecord, (void*, kit_stream), (event, other));
  KIT_CALL(cuStreamWaitEvent, (kit_stream, void*, unsigned), (stream, event, 0));
  KIT_CALL(cuEventDestroy_v2, (void*), (event));
}

static inline void kit_copy(kit_stream stream, void* to, const void* from, size_t bytes) {
  KIT_CALL(cuMemcpyAsync, (void*, const void*, size_t, kit_stream), (to, from, bytes, stream));
}

static inline void kit_launch(int kernel, kit_stream stream, void** parameters) {
  const unsigned blocks = kernel <= KIT_CHECK ? 16 : 1, threads = kernel <= KIT_CHECK ? 256 : 1;
  KIT_CALL(
      cuLaunchKernel,
      (void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, kit_stream,
       void**, void**),
      (kit_shared()->kernels[kernel], blocks, 1, 1, threads, 1, 1, 0, stream, parameters, NULL));
}

/* Queues a kernel that idles for `delay_ms`, then writes a pattern over whole 32-bit words. */
static inline void kit_fill(kit_stream stream, void* data, size_t bytes, uint32_t seed,
                            unsigned delay_ms) {
  uint64_t words = bytes / 4, delay = delay_ms * UINT64_C(1000000);
  void* parameters[] = {&data, &words, &seed, &delay};
  kit_launch(KIT_FILL, stream, parameters);
}

/* Queues a kernel that idles for `delay_ms`, then counts the words that differ from the pattern. */
static inline void kit_check(kit_stream stream, const void* data, size_t bytes, uint32_t seed,
                             unsigned delay_ms) {
  uint64_t words = bytes / 4, delay = delay_ms * UINT64_C(1000000);
  void* parameters[] = {&data, &words, &seed, &delay, &kit_shared()->words};
  kit_launch(KIT_CHECK, stream, parameters);
}

/* Waits for the device, and takes the count of wrong words that checks have found. */
static inline uint32_t kit_wrong_words(void) {
  uint32_t wrong;
  KIT_CALL(cuCtxSynchronize, (void), ());
  wrong = kit_shared()->words[0];
  kit_shared()->words[0] = 0;
  return wrong;
}

/* Keeps a stream busy until the gate is opened. For one thread at a time. */
static inline kit_gate kit_gate_close(kit_stream stream) {
  kit_gate gate = kit_shared()->words + 1 + 2 * kit_shared()->gates++;
  uint64_t limit = UINT64_C(20000000000);
  void* parameters[] = {&gate, &limit};
  KIT_REQUIRE(kit_shared()->gates <= KIT_MAX_GATES);
  kit_launch(KIT_GATE, stream, parameters);
  return gate;
}

/* Fails if the host waited for the stream while the gate was closed. */
static inline void kit_gate_open(kit_gate gate) {
  const int host_waited_for_the_gate = gate[1] != 0;
  KIT_REQUIRE(!host_waited_for_the_gate);
  gate[0] = 1;
}

static inline void kit_capture_begin(kit_stream stream, int mode) {
  KIT_CALL(cuStreamBeginCapture_v2, (kit_stream, int), (stream, mode));
}

/* Ends the capture and gives its executable, which is all that is left of the graph. */
static inline kit_graph kit_capture_end(kit_stream stream) {
  void* graph;
  kit_graph executable;
  KIT_CALL(cuStreamEndCapture, (kit_stream, void**), (stream, &graph));
  KIT_CALL(cuGraphInstantiateWithFlags, (kit_graph*, void*, uint64_t), (&executable, graph, 0));
  KIT_CALL(cuGraphDestroy, (void*), (graph));
  return executable;
}

static inline void kit_graph_launch(kit_graph graph, kit_stream stream) {
  KIT_CALL(cuGraphLaunch, (kit_graph, kit_stream), (graph, stream));
}

static inline void kit_graph_destroy(kit_graph graph) {
  KIT_CALL(cuGraphExecDestroy, (kit_graph), (graph));
}

#endif
