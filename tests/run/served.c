/* What holds only under `weir run`. This program also links Weir. */
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>
#include <weir/weir.h>

#include "driver_calls.h"

static const char* program;

/* As the real driver has it: libweir's own calls are not served. */
static size_t free_on_the_card(void) {
  size_t available, total;
  KIT_REQUIRE(weir_device_get_memory(0, &available, &total) == WEIR_OK);
  return available;
}

static int card_regains(size_t bytes) {
  int tries;
  for (tries = 0; tries < 1000 && free_on_the_card() < bytes; ++tries) usleep(10000);
  return free_on_the_card() >= bytes;
}

static void idle_pages_go_back(void) {
  const size_t bytes = 1024 * MIB, before = free_on_the_card();
  kit_stream stream = kit_stream_create();
  char *device = allocate(bytes), *ordered = allocate_on(stream, bytes);
  KIT_REQUIRE(free_on_the_card() < before - bytes);
  MUST(cuMemFree, device);
  MUST(cuMemFreeAsync, ordered, stream);
  KIT_REQUIRE(free_memory() > before - bytes / 2);
  KIT_REQUIRE(card_regains(before - bytes / 2));
}

static void the_release_threshold_keeps_them(void) {
  const size_t bytes = 1024 * MIB, before = free_on_the_card(), everything = SIZE_MAX;
  kit_stream stream = kit_stream_create();
  MUST(cuMemPoolSetAttribute, default_pool(), RELEASE_THRESHOLD, &everything);
  MUST(cuMemFreeAsync, allocate_on(stream, bytes), stream);
  kit_synchronize(stream);
  usleep(1700000);
  KIT_REQUIRE(pool_attribute(RESERVED_NOW) == bytes && free_on_the_card() < before - bytes / 2);
  MUST(cuMemPoolTrimTo, default_pool(), 0);
  KIT_REQUIRE(free_on_the_card() > before - bytes / 2);
}

static void little_pinned_memory_stays_idle(void) {
  uint64_t (*get)(const char*);
  void* address = kit_symbol("weir_sim_get");
  memcpy(&get, &address, sizeof address);
  if (!get) {
    puts("skipped: it needs the simulator");
    return;
  }
  MUST(cuMemFreeHost, allocate_pinned(8 * MIB));
  KIT_REQUIRE(get("pinned_bytes") >= 8 * MIB);
  MUST(cuMemFreeHost, allocate_pinned(1026 * MIB));
  KIT_REQUIRE(get("pinned_bytes") < 1025 * MIB);
}

static void a_free_in_a_capture_is_deferred(void) {
  kit_stream stream = kit_stream_create(), busy = kit_stream_create();
  char *block = allocate(MIB), *pinned = allocate_pinned(MIB), *target = allocate(MIB), *next;
  kit_gate gate = kit_gate_close(busy);
  kit_fill(busy, block, MIB, 1, 0);
  kit_check(busy, block, MIB, 1, 0);
  kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
  kit_fill(stream, target, MIB, 2, 0);
  MUST(cuMemFree, block);
  MUST(cuMemFreeHost, pinned);
  KIT_REQUIRE(CU(cuMemFree, block) == INVALID_VALUE);
  kit_graph_destroy(kit_capture_end(stream));
  next = allocate(MIB);
  KIT_REQUIRE(next != block);
  kit_gate_open(gate);
  MUST(cuMemFree, next);
  KIT_REQUIRE(allocate_pinned(MIB) == pinned && kit_wrong_words() == 0);
}

static void* free_often(void* blocks) {
  char** block;
  kit_init();
  for (block = blocks; *block; ++block) MUST(cuMemFree, *block);
  return NULL;
}

static void another_threads_frees_break_no_capture(void) {
  static char* blocks[2001];
  kit_stream stream = kit_stream_create();
  char* target = allocate(KIB);
  pthread_t thread;
  size_t i;
  for (i = 0; i + 1 < COUNT(blocks); ++i) blocks[i] = allocate(KIB);
  pthread_create(&thread, NULL, free_often, blocks);
  do {
    kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
    kit_fill(stream, target, KIB, 2, 0);
    kit_graph_destroy(kit_capture_end(stream));
  } while (pthread_tryjoin_np(thread, NULL) != 0);
}

/* Without `weir run`, the trim's context fence would break this capture, which Weir has not seen.
 */
static void a_linked_pool_works_and_breaks_no_capture(void) {
  kit_stream stream = kit_stream_create(), captured = kit_stream_create();
  char* target = allocate(KIB);
  weir_any_resource* pool;
  void *block, *kept;
  int i;
  KIT_REQUIRE(weir_device_pool_create(NULL, &pool) == WEIR_OK);
  for (i = 0; i < 100; ++i) {
    KIT_REQUIRE(weir_allocate(weir_any_resource_ref(pool), stream, KIB, 0, &block) == WEIR_OK);
    KIT_REQUIRE(weir_deallocate(weir_any_resource_ref(pool), stream, block, KIB, 0) == WEIR_OK);
  }
  kit_capture_begin(captured, KIT_CAPTURE_RELAXED);
  kit_fill(captured, target, KIB, 2, 0);
  KIT_REQUIRE(weir_pool_trim(weir_any_resource_ref(pool), 0, NULL) == WEIR_OK);
  kit_graph_destroy(kit_capture_end(captured));

  /* The pool holds the context, so this is not its last release. */
  KIT_REQUIRE(weir_allocate(weir_any_resource_ref(pool), stream, MIB, 0, &kept) == WEIR_OK);
  MUST(cuDevicePrimaryCtxRelease, 0);
  kit_fill(stream, kept, MIB, 3, 0);
  kit_copy(stream, target, kept, KIB);
  kit_check(stream, target, KIB, 3, 0);
  KIT_REQUIRE(kit_wrong_words() == 0);
  KIT_REQUIRE(weir_deallocate(weir_any_resource_ref(pool), stream, kept, MIB, 0) == WEIR_OK);
  weir_any_resource_release(pool);
}

/* The simulator's refusal stands for a full card. */
static void loads_and_launches_are_tried_again(void) {
  void (*fail)(const char*, uint64_t, uint64_t, int);
  void *address = kit_symbol("weir_sim_fail"), *module;
  const size_t before = free_on_the_card();
  kit_stream stream = kit_stream_create();
  char* target = allocate(KIB);
  memcpy(&fail, &address, sizeof address);
  if (!fail) {
    puts("skipped: it needs the simulator");
    return;
  }
  MUST(cuMemFree, allocate(512 * MIB));
  fail("cuModuleLoadData", 0, 1, OUT_OF_MEMORY);
  MUST(cuModuleLoadData, &module, kit_ptx);
  KIT_REQUIRE(free_on_the_card() > before - 128 * MIB);
  fail("cuModuleLoadData", 0, 2, OUT_OF_MEMORY);
  KIT_REQUIRE(CU(cuModuleLoadData, &module, kit_ptx) == OUT_OF_MEMORY);
  fail("cuLaunchKernel", 0, 1, OUT_OF_MEMORY);
  fail("cuGraphInstantiateWithFlags", 0, 1, OUT_OF_MEMORY);
  kit_capture_begin(stream, KIT_CAPTURE_GLOBAL);
  kit_fill(stream, target, KIB, 2, 0);
  kit_graph_destroy(kit_capture_end(stream));
}

/* Run with --max-size 64MiB. */
static void limit(void) {
  size_t available, total;
  char *block, *more;
  MUST(cuMemGetInfo, &available, &total);
  KIT_REQUIRE(available == 64 * MIB && total == 64 * MIB);
  block = allocate(40 * MIB);
  KIT_REQUIRE(free_memory() == 24 * MIB);
  KIT_REQUIRE(CU(cuMemAlloc, &more, 26 * MIB) == OUT_OF_MEMORY);
  KIT_REQUIRE(CU(cuMemAllocAsync, &more, 26 * MIB, NULL) == OUT_OF_MEMORY);
  MUST(cuMemFree, block);
  allocate(free_memory());
}

/* For the summary and the log. */
static void leaks(void) {
  MUST(cuMemFree, allocate(8 * MIB));
  allocate(3 * MIB);
  allocate_on(NULL, 2 * KIB);
  MUST(cuMemFreeHost, allocate_pinned(MIB));
}

static void refused_importer(void) {
  ipc_handle handle;
  char* block;
  KIT_REQUIRE(fread(&handle, sizeof handle, 1, stdin) == 1);
  KIT_REQUIRE(open_handle(&block, handle) != 0);
}

static void refuse_in_child(const char* prefix, ipc_handle handle) {
  char command[4096];
  FILE* child;
  snprintf(command, sizeof command, "%s '%s' refused_importer", prefix, program);
  child = popen(command, "w");
  fwrite(&handle, sizeof handle, 1, child);
  KIT_REQUIRE(pclose(child) == 0);
}

static void useless_handles(void) {
  char* block = allocate(MIB);
  ipc_handle handle;
  MUST(cuIpcGetMemHandle, &handle, block);
  refuse_in_child("LD_PRELOAD=", handle);
  MUST(cuMemFree, block);
  allocate(MIB);
  refuse_in_child("", handle);
}

#define SCENARIO(name) {#name, name}

int main(int count, char** arguments) {
  /* Those that need no options and check themselves come first, and are the ones listed. */
  static const scenario all[] = {SCENARIO(idle_pages_go_back),
                                 SCENARIO(the_release_threshold_keeps_them),
                                 SCENARIO(little_pinned_memory_stays_idle),
                                 SCENARIO(a_free_in_a_capture_is_deferred),
                                 SCENARIO(another_threads_frees_break_no_capture),
                                 SCENARIO(a_linked_pool_works_and_breaks_no_capture),
                                 SCENARIO(loads_and_launches_are_tried_again),
                                 SCENARIO(limit),
                                 SCENARIO(leaks),
                                 SCENARIO(refused_importer),
                                 SCENARIO(useless_handles)};
  program = arguments[0];
  return run_scenario(arguments[1], all, count > 1 ? COUNT(all) : 7);
}
