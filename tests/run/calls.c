/* Makes driver calls and prints every result that a correct program could depend on. The output
 * must be the same with and without `weir run`. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver_calls.h"

#define SHOW(...) printf("%d: %s = %lld\n", __LINE__, #__VA_ARGS__, (long long)(__VA_ARGS__))

static const char* program;

static void show_usable(kit_stream stream, void* block, size_t bytes) {
  kit_fill(stream, block, bytes, 7, 0);
  kit_check(stream, block, bytes, 7, 0);
  SHOW(kit_wrong_words());
}

static void allocations(void) {
  const size_t sizes[] = {4, 516, 4 * KIB, MIB, MIB + 4, 3 * MIB, 70 * MIB + 8};
  const size_t widths[] = {1, 512, 513, 100000, 0};
  kit_stream stream = kit_stream_create();
  char* block;
  size_t i, pitch, bytes;
  for (i = 0; i < COUNT(sizes); ++i) {
    char *device = allocate(sizes[i]), *ordered = allocate_on(stream, sizes[i]);
    char* pinned = allocate_pinned(sizes[i]);
    SHOW((size_t)device % (sizes[i] > MIB ? 2 * MIB : 512));
    SHOW(((size_t)ordered | (size_t)pinned) % 512);
    kit_fill(stream, device, sizes[i], 3, 0);
    kit_copy(stream, pinned, device, sizes[i]);
    kit_copy(stream, ordered, pinned, sizes[i]);
    kit_check(stream, ordered, sizes[i], 3, 0);
    SHOW(CU(cuMemFreeAsync, ordered, stream));
    SHOW(kit_wrong_words());
    SHOW(CU(cuMemFree, device));
    SHOW(CU(cuMemFreeHost, pinned));
  }
  for (i = 0; i < COUNT(widths); ++i) {
    const int code = CU(cuMemAllocPitch, &block, &pitch, widths[i], 3, 4);
    SHOW(code);
    if (code != 0) continue;
    MUST(cuMemGetAddressRange, NULL, &bytes, block);
    SHOW(pitch);
    SHOW(bytes);
    SHOW(CU(cuMemFree, block));
  }
  SHOW(CU(cuMemAllocPitch, &block, &pitch, 8, 3, 2));
  SHOW(CU(cuMemAlloc, &block, 0));
  SHOW(CU(cuMemAlloc, NULL, 8));
  SHOW(CU(cuMemAlloc, &block, (size_t)1 << 42));
  SHOW(CU(cuMemAlloc, &block, SIZE_MAX));
  SHOW(CU(cuMemAllocAsync, &block, 0, stream));
  SHOW(block == NULL);
  SHOW(CU(cuMemAllocFromPoolAsync, &block, MIB, default_pool(), stream));
  show_usable(stream, block, MIB);
  SHOW(CU_PER_THREAD(cuMemFreeAsync, block, NULL));
  SHOW(CU_PER_THREAD(cuMemAllocAsync, &block, MIB, NULL));
  kit_fill((kit_stream)2, block, MIB, 1, 20);
  SHOW(CU_PER_THREAD(cuMemFreeAsync, block, NULL));
  SHOW(CU_PER_THREAD(cuMemAllocFromPoolAsync, &block, MIB, default_pool(), NULL));
  show_usable((kit_stream)2, block, MIB);
  SHOW(CU(cuMemFree, block));
}

static void frees(void) {
  kit_stream stream = kit_stream_create(), other = kit_stream_create();
  char *device = allocate(MIB), *ordered = allocate_on(stream, MIB), *pinned = allocate_pinned(MIB);
  volatile uint32_t* word = (uint32_t*)allocate_pinned(4);
  char* wrong[3];
  kit_gate gate;
  size_t i;

  expect_faults(1);
  wrong[0] = device + 8, wrong[1] = ordered + 8, wrong[2] = pinned + 8;
  for (i = 0; i < COUNT(wrong); ++i) {
    SHOW(CU(cuMemFree, wrong[i]));
    SHOW(CU(cuMemFreeHost, wrong[i]));
    SHOW(CU(cuMemFreeAsync, wrong[i], stream));
  }
  SHOW(CU(cuMemFree, pinned));
  SHOW(CU(cuMemFreeHost, device));
  SHOW(CU(cuMemFreeHost, ordered));
  SHOW(CU(cuMemFreeAsync, pinned, stream));
  SHOW(CU(cuMemHostUnregister, pinned));
  SHOW(CU(cuMemHostRegister, pinned, 100, 0));
  SHOW(CU(cuIpcCloseMemHandle, device));
  SHOW(CU(cuMemFree, NULL));
  expect_faults(0);

  /* A synchronous free waits for work on any stream. */
  *word = 0;
  kit_fill(stream, device, MIB, 1, 50);
  MUST(cuMemsetD32Async, word, 5, 1, stream);
  SHOW(CU(cuMemFree, device));
  SHOW(*word);
  kit_fill(stream, pinned, MIB, 1, 50);
  MUST(cuMemsetD32Async, word, 6, 1, stream);
  SHOW(CU(cuMemFreeHost, pinned));
  SHOW(*word);

  expect_faults(1);
  SHOW(CU(cuMemFree, device));
  SHOW(CU(cuMemFreeHost, pinned));
  expect_faults(0);

  /* A stream-ordered block's does not. */
  gate = kit_gate_close(other);
  SHOW(CU(cuMemFree, ordered));
  SHOW(CU(cuMemFreeAsync, allocate_on(other, MIB), other));
  SHOW(CU(cuMemPoolTrimTo, default_pool(), 0));
  kit_gate_open(gate);

  device = allocate(MIB);
  kit_fill(stream, device, MIB, 1, 20);
  kit_check(stream, device, MIB, 1, 0);
  SHOW(CU(cuMemFreeAsync, device, stream));
  show_usable(other, allocate(MIB), MIB);

  device = allocate(MIB);
  MUST(cuCtxSetCurrent, NULL);
  SHOW(CU(cuMemAlloc, &ordered, 8));
  SHOW(CU(cuMemFree, device));
}

static void show_attributes(char* block, size_t bytes) {
  const unsigned plain[] = {2, 6, 8, 9, 10, 12, 13};
  unsigned several[] = {11, 12, 17, 1}, flags = 0, one = 1;
  size_t values[4] = {0}, i, value, range;
  void* places[4];
  char* start;
  for (i = 0; i < COUNT(plain); ++i) {
    value = 0;
    SHOW(CU(cuPointerGetAttribute, &value, plain[i], block + bytes - 1));
    printf("attribute %u = %zu\n", plain[i], value);
  }
  for (i = 0; i < 4; ++i) places[i] = &values[i];
  SHOW(CU(cuPointerGetAttributes, 4, several, places, block + 8));
  SHOW(values[0] == (size_t)block);
  SHOW(values[1]);
  SHOW(values[2] == (size_t)default_pool());
  SHOW(values[3] == (size_t)kit_shared()->context);
  SHOW(CU(cuMemGetAddressRange, &start, &range, block + 8));
  SHOW(start == block && range == bytes);
  SHOW(CU(cuPointerGetAttribute, &value, 2, block + bytes));
  SHOW(CU(cuPointerSetAttribute, &one, 6, block));
  value = 0;
  SHOW(CU(cuPointerGetAttribute, &value, 6, block));
  SHOW(value);
  SHOW(CU(cuMemRetainAllocationHandle, &value, block));
  SHOW(CU(cuMemHostGetFlags, &flags, block + 8));
  /* The driver calls a small block portable if a neighbour is. */
  SHOW(flags & ~1U);
}

static void queries(void) {
  kit_stream stream = kit_stream_create();
  size_t ids[20], i, j, repeats = 0, value = 99;
  unsigned type = 2;
  void* place = &value;
  char *block, *neighbour;
  show_attributes(allocate(1000), 1000);
  show_attributes(allocate(100 * MIB + 4), 100 * MIB + 4);
  show_attributes(allocate_on(stream, 1000), 1000);
  show_attributes(allocate_pinned(1000), 1000);
  for (i = 0; i < COUNT(ids); ++i) {
    block = allocate(4 * KIB);
    MUST(cuPointerGetAttribute, &ids[i], 7, block);
    MUST(cuMemFree, block);
    for (j = 0; j < i; ++j) repeats += ids[i] == ids[j];
  }
  SHOW(repeats);
  block = allocate(4 * KIB), neighbour = allocate(4 * KIB);
  MUST(cuMemFree, block);
  SHOW(CU(cuPointerGetAttribute, &value, 2, block));
  SHOW(CU(cuMemGetAddressRange, NULL, &value, block));
  SHOW(CU(cuPointerGetAttributes, 1, &type, &place, block));
  SHOW((unsigned)value);
  MUST(cuMemFree, neighbour);
}

static void the_default_pool(void) {
  kit_stream stream = kit_stream_create();
  size_t everything = SIZE_MAX;
  char *device = allocate(8 * MIB), *first, *second;
  SHOW(pool_attribute(USED_NOW));
  SHOW(pool_attribute(RESERVED_NOW));
  SHOW(CU(cuMemPoolSetAttribute, default_pool(), RELEASE_THRESHOLD, &everything));
  SHOW(pool_attribute(RELEASE_THRESHOLD));
  first = allocate_on(stream, 1000), second = allocate_on(stream, 40 * MIB);
  SHOW(pool_attribute(USED_NOW));
  SHOW(pool_attribute(RESERVED_NOW) >= 40 * MIB);
  MUST(cuMemFreeAsync, second, stream);
  kit_synchronize(stream);
  SHOW(pool_attribute(USED_NOW));
  MUST(cuMemFreeAsync, first, stream);
  MUST(cuMemFree, device);
  kit_synchronize(stream);
  SHOW(CU(cuMemPoolTrimTo, default_pool(), 0));
  SHOW(pool_attribute(RESERVED_NOW));
}

static void what_is_passed_on(void) {
  struct {
    int kind, handle_types;
    location where;
    char rest[72];
  } properties = {1, 0, {1, 0}, {0}};
  kit_stream stream = kit_stream_create();
  char *block, *served = allocate_on(stream, MIB);
  void *pool, *owner, *context;
  unsigned flags;
  SHOW(CU(cuMemAllocManaged, &block, MIB, 1));
  show_usable(stream, block, MIB);
  SHOW(CU(cuMemFree, block));
  SHOW(CU(cuMemHostAlloc, &block, MIB, 4));
  SHOW(CU(cuMemHostGetFlags, &flags, block));
  SHOW(flags);
  SHOW(CU(cuMemFreeHost, block));

  MUST(cuMemPoolCreate, &pool, &properties);
  MUST(cuDeviceSetMemPool, 0, pool);
  block = allocate_on(stream, MIB);
  MUST(cuPointerGetAttribute, &owner, 17, block);
  SHOW(owner == pool);
  SHOW(CU(cuMemFreeAsync, block, stream));
  kit_synchronize(stream);
  SHOW(CU(cuMemPoolDestroy, pool));

  KIT_CALL(cuCtxCreate_v2, (void**, unsigned, int), (&context, 0, 0));
  block = allocate(MIB);
  SHOW(CU(cuMemFree, block));
  SHOW(CU(cuMemFreeAsync, served, NULL));
  MUST(cuCtxSynchronize);
  SHOW(CU(cuCtxDestroy, context));
  show_usable(stream, allocate_on(stream, MIB), MIB);
}

static void graphs(void) {
  kit_stream stream = kit_stream_create();
  int mode;
  for (mode = KIT_CAPTURE_GLOBAL; mode <= KIT_CAPTURE_RELAXED; ++mode) {
    char *before = allocate(MIB), *inside;
    kit_graph graph;
    kit_capture_begin(stream, mode);
    inside = allocate_on(stream, MIB);
    kit_fill(stream, inside, MIB, 4, 0);
    kit_copy(stream, before, inside, MIB);
    SHOW(CU(cuMemFreeAsync, inside, stream));
    SHOW(CU(cuMemFreeAsync, before, stream));
    graph = kit_capture_end(stream);
    kit_graph_launch(graph, stream);
    kit_check(stream, before, MIB, 4, 0);
    SHOW(kit_wrong_words());
    kit_graph_destroy(graph);
    SHOW(CU(cuMemFree, before));
  }
}

static void a_full_card(void) {
  struct {
    int kind, handle_types;
    location where;
    char rest[16];
  } properties = {1, 0, {1, 0}, {0}};
  const size_t before = free_memory(), most = before / 10 * 6 / (2 * MIB) * (2 * MIB);
  char *block = allocate(most), *second;
  size_t page;
  SHOW(free_memory() < before / 2);
  SHOW(CU(cuMemAlloc, &second, most));
  MUST(cuMemFree, block);
  SHOW(free_memory() > before / 10 * 9);
  SHOW(CU(cuMemCreate, &page, most, &properties, 0));
  SHOW(CU(cuMemRelease, page));
  SHOW(CU(cuMemAlloc, &block, most));
}

static void resets(void) {
  int round, active;
  unsigned flags;
  size_t type;
  for (round = 0; round < 3; ++round) {
    kit_stream stream = kit_stream_create();
    char *device = allocate(64 * MIB), *pinned = allocate_pinned(MIB), *block;
    char* kept = allocate_on(stream, MIB);
    int i;
    for (i = 0; i < 50; ++i) MUST(cuMemFreeAsync, allocate_on(stream, 3 * MIB), stream);
    MUST(cuMemFreeAsync, allocate_on(NULL, MIB), NULL);
    kit_fill(stream, kept, MIB, 9, 0);
    kit_synchronize(stream);
    if (round == 0) SHOW(CU(cuDevicePrimaryCtxReset, 0));
    /* This is the call's first version, which also releases. */
    if (round == 2) KIT_CALL(cuDevicePrimaryCtxReset, (int), (0));
    SHOW(CU(cuMemAlloc, &block, 8));
    SHOW(CU(cuDevicePrimaryCtxRelease, 0));
    SHOW(CU(cuDevicePrimaryCtxGetState, 0, &flags, &active));
    SHOW(active);
    SHOW(CU(cuDevicePrimaryCtxRelease, 0));
    MUST(cuDevicePrimaryCtxRetain, &block, 0);
    SHOW(CU(cuPointerGetAttribute, &type, 2, device));
    SHOW(CU(cuPointerGetAttribute, &type, 2, pinned));
    start_again();
    SHOW(CU(cuDevicePrimaryCtxRelease, 0));
    stream = kit_stream_create();
    kit_check(stream, kept, MIB, 9, 0);
    SHOW(CU(cuMemFreeAsync, kept, stream));
    show_usable(stream, allocate(MIB), MIB);
    show_usable(stream, allocate_pinned(MIB), MIB);
    show_usable(NULL, allocate_on(NULL, 3 * MIB), 3 * MIB);
  }
  SHOW(CU(cuDevicePrimaryCtxReset, 0));
}

static void importer(void) {
  kit_stream stream = kit_stream_create();
  ipc_handle handle;
  char *block, *again, *start;
  size_t bytes;
  while (fread(&handle, sizeof handle, 1, stdin) == 1) {
    SHOW(open_handle(&block, handle));
    SHOW(open_handle(&again, handle));
    SHOW(block == again);
    SHOW(CU(cuMemGetAddressRange, &start, &bytes, block + 8));
    SHOW(start == block && bytes >= 4 * KIB);
    SHOW(CU(cuIpcCloseMemHandle, again));
    kit_check(stream, block, 4 * KIB, 1, 0);
    kit_fill(stream, block, 4 * KIB, 2, 0);
    SHOW(kit_wrong_words());
    SHOW(CU(cuIpcCloseMemHandle, block));
  }
}

static void ipc(void) {
  const size_t sizes[] = {4 * KIB, 4 * KIB, 30 * MIB};
  kit_stream stream = kit_stream_create();
  char command[4096], *blocks[COUNT(sizes)], *opened;
  ipc_handle handles[COUNT(sizes)], inner;
  FILE* child;
  size_t i;
  for (i = 0; i < COUNT(sizes); ++i) {
    blocks[i] = allocate(sizes[i]);
    kit_fill(stream, blocks[i], 4 * KIB, 1, 0);
    SHOW(CU(cuIpcGetMemHandle, &handles[i], blocks[i]));
  }
  SHOW(CU(cuIpcGetMemHandle, &inner, blocks[2] + 8));
  SHOW(open_handle(&opened, handles[0]));
  SHOW(CU(cuIpcGetMemHandle, &inner, allocate_on(stream, MIB)));
  SHOW(CU(cuIpcGetMemHandle, &inner, allocate_pinned(MIB)));
  kit_synchronize(stream);
  snprintf(command, sizeof command, "'%s' importer", program);
  child = popen(command, "w");
  fwrite(handles, sizeof handles, 1, child);
  SHOW(pclose(child));
  for (i = 0; i < COUNT(sizes); ++i) {
    kit_check(stream, blocks[i], 4 * KIB, 2, 0);
    SHOW(kit_wrong_words());
    SHOW(CU(cuMemFree, blocks[i]));
  }
}

static void two_gpus(void) {
  kit_stream near = kit_stream_create(), far;
  char *here = allocate(MIB), *ordered = allocate_on(near, MIB), *there;
  void* context;
  int count, are_peers;
  MUST(cuDeviceGetCount, &count);
  if (count < 2) {
    puts("skipped: there is one GPU");
    return;
  }
  kit_fill(near, here, MIB, 5, 0);
  kit_synchronize(near);
  MUST(cuDevicePrimaryCtxRetain, &context, 1);
  MUST(cuCtxSetCurrent, context);
  far = kit_stream_create(), there = allocate(MIB);
  kit_copy(far, there, here, MIB);
  kit_check(far, there, MIB, 5, 0);
  SHOW(kit_wrong_words());
  MUST(cuDeviceCanAccessPeer, &are_peers, 1, 0);
  SHOW(CU(cuCtxEnablePeerAccess, kit_shared()->context, 0));
  if (are_peers) {
    struct {
      location where;
      int flags;
    } access = {{1, 1}, 3};
    SHOW(CU(cuMemPoolSetAccess, default_pool(), &access, 1));
    kit_check(far, here, MIB, 5, 0);
    show_usable(far, ordered, MIB);
    kit_fill(far, ordered, MIB, 6, 20);
  }
  SHOW(CU(cuMemFreeAsync, ordered, far));
  MUST(cuCtxSetCurrent, kit_shared()->context);
  show_usable(near, allocate_on(near, MIB), MIB);
  SHOW(CU(cuMemFree, there));
  SHOW(CU(cuMemFree, here));
}

static void* churn(void* seed) {
  kit_stream stream;
  uint32_t i;
  kit_init();
  stream = kit_stream_create();
  for (i = 0; i < 60; ++i) {
    const size_t bytes = (size_t)256 << (i + (size_t)seed) % 14;
    const uint32_t pattern = i + 100 * (uint32_t)(size_t)seed;
    char* block = i % 2 ? allocate(bytes) : allocate_on(stream, bytes);
    kit_fill(stream, block, bytes, pattern, 0);
    kit_check(stream, block, bytes, pattern, 0);
    KIT_REQUIRE((i % 2 ? CU(cuMemFree, block) : CU(cuMemFreeAsync, block, stream)) == 0);
  }
  kit_stream_destroy(stream);
  return NULL;
}

static void threads_and_a_fork(void) {
  pthread_t threads[4];
  char* block = allocate(MIB);
  size_t i;
  int status;
  for (i = 0; i < COUNT(threads); ++i) pthread_create(&threads[i], NULL, churn, (void*)i);
  for (i = 0; i < COUNT(threads); ++i) pthread_join(threads[i], NULL);
  SHOW(kit_wrong_words());
  {
    const driver_function in_child = (driver_function)find("cuMemAlloc", 0);
    if (fork() == 0) _exit(in_child((size_t)&block, 8, 0, 0, 0));
  }
  wait(&status);
  SHOW(status);
  SHOW(CU(cuMemFree, block));
}

int main(int count, char** arguments) {
  static const scenario all[] = {{"allocations", allocations},
                                 {"frees", frees},
                                 {"queries", queries},
                                 {"the_default_pool", the_default_pool},
                                 {"what_is_passed_on", what_is_passed_on},
                                 {"graphs", graphs},
                                 {"a_full_card", a_full_card},
                                 {"resets", resets},
                                 {"ipc", ipc},
                                 {"two_gpus", two_gpus},
                                 {"threads_and_a_fork", threads_and_a_fork}},
                        helper = {"importer", importer};
  program = arguments[0];
  if (count > 1 && strcmp(arguments[1], helper.name) == 0)
    return run_scenario(helper.name, &helper, 1);
  do {
    if (run_scenario(*++arguments, all, COUNT(all)) != 0) return 1;
  } while (--count > 1);
  return 0;
}
