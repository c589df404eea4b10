/* Programs for `weir run --report` to explain. They are optimized, and have no frame pointers.
 * The script finds a line by its comment. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "driver_calls.h"

#define APART __attribute__((noinline)) static

static char** words;

static inline __attribute__((always_inline)) void inlined_helper(size_t bytes) {
  allocate(bytes); /* in the helper */
}

APART void load_weights(void) {
  inlined_helper(48 * MIB); /* calls the helper */
  allocate_pinned(5 * MIB);
}

APART void make_scratch(void) {
  int i;
  for (i = 0; i < 1234; ++i) MUST(cuMemFree, allocate(16 * MIB));
}

static void plain(void) {
  load_weights();
  make_scratch();
}

static void crash(void) {
  load_weights();
  raise(SIGSEGV);
}

static void waiting(void) {
  load_weights();
  puts("ready");
  pause();
}

APART void ask_for_too_much(void) {
  char* block;
  KIT_REQUIRE(CU(cuMemAlloc, &block, 3 * MIB * MIB) == OUT_OF_MEMORY); /* fails */
}

static void out_of_memory(void) {
  load_weights();
  ask_for_too_much();
}

APART void fill_the_second_gpu(void) { allocate(7 * MIB); }

static void two_gpus(void) {
  void* context;
  int count;
  MUST(cuDeviceGetCount, &count);
  if (count < 2) exit(KIT_SKIPPED);
  load_weights();
  MUST(cuDevicePrimaryCtxRetain, &context, 1);
  MUST(cuCtxSetCurrent, context);
  fill_the_second_gpu();
}

static void wait_for_child(void) {
  int status;
  KIT_REQUIRE(wait(&status) > 0 && status == 0);
}

APART void work_in_a_child(void) { allocate(9 * MIB); }

APART void* on_a_thread(void* unused) {
  kit_init();
  allocate(3 * MIB);
  return unused;
}

/* As a library's handler does that takes the lock under which it allocates. */
static void wait_for_an_allocation(void) {
  pthread_t thread;
  KIT_REQUIRE(pthread_create(&thread, NULL, on_a_thread, NULL) == 0);
  KIT_REQUIRE(pthread_join(thread, NULL) == 0);
}

/* The first child has CUDA to itself. The second inherits this process's recordings. */
static void forks(void) {
  if (fork() == 0) {
    kit_init();
    work_in_a_child();
    _exit(0);
  }
  wait_for_child();
  KIT_REQUIRE(pthread_atfork(wait_for_an_allocation, NULL, NULL) == 0);
  kit_init();
  load_weights();
  alarm(60);
  if (fork() == 0) _exit(0);
  wait_for_child();
  make_scratch();
}

/* Each library is likely to get the addresses of the one before it. */
static void plug_ins(void) {
  char** path;
  for (path = words + 2; *path; ++path) {
    void *library = dlopen(*path, RTLD_NOW), *address = library ? dlsym(library, "enter") : NULL;
    void (*enter)(char* (*)(size_t));
    KIT_REQUIRE(address != NULL);
    memcpy(&enter, &address, sizeof address);
    KIT_REQUIRE(chdir("/") == 0);
    enter(allocate);
    KIT_REQUIRE(dlclose(library) == 0);
  }
}

APART void on_a_fiber(void) { allocate(2 * MIB); }

static char* volatile kept;

/* GCC keeps this one's stack pointer in a slot of its frame. */
APART void in_a_realigned_frame(size_t bytes) {
  char aligned[64] __attribute__((aligned(64)));
  kept = aligned, kept = alloca(bytes);
  allocate(4 * MIB);
  kept = NULL;
}

APART void calls_the_realigned(void) { in_a_realigned_frame(strlen(words[0])); }

APART void beyond_the_realigned(void) { calls_the_realigned(); }

/* The fiber's stack is new heap, and its outermost frame points at nothing. */
static void other_stacks(void) {
  char* stack = sbrk(MIB);
  ucontext_t fiber, home;
  pthread_t thread;
  beyond_the_realigned();
  KIT_REQUIRE(pthread_create(&thread, NULL, on_a_thread, NULL) == 0);
  KIT_REQUIRE(pthread_join(thread, NULL) == 0 && getcontext(&fiber) == 0);
  fiber.uc_stack.ss_sp = stack, fiber.uc_stack.ss_size = MIB, fiber.uc_link = &home;
  makecontext(&fiber, on_a_fiber, 0);
#ifdef __x86_64__
  fiber.uc_mcontext.gregs[REG_RBP] = (greg_t)(((size_t)stack + 1024 * MIB) & ~(size_t)15);
#endif
  KIT_REQUIRE(swapcontext(&home, &fiber) == 0);
}

/* Its memory outlives its handle, as it may. */
APART size_t map_pages(size_t bytes) {
  struct {
    int kind, handle_types;
    location where;
    char rest[16];
  } properties = {1, 0, {1, 0}, {0}};
  size_t pages, address;
  MUST(cuMemCreate, &pages, bytes, &properties, 0);
  MUST(cuMemAddressReserve, &address, bytes, 0, 0, 0);
  MUST(cuMemMap, address, bytes, 0, pages, 0);
  MUST(cuMemRelease, pages);
  return address;
}

static void passed_on(void) {
  const size_t first = map_pages(100 * MIB);
  char* block;
  map_pages(10 * MIB);
  MUST(cuMemUnmap, first, 100 * MIB);
  MUST(cuMemAllocManaged, &block, 6 * MIB, 1);
  MUST(cuMemFree, block);
}

static void a_final_reset(void) {
  load_weights();
  MUST(cuDevicePrimaryCtxReset, 0);
}

/* The simulator's pages are files too, so the first block takes the only page that is needed. */
static void a_full_disk(void) {
  const struct rlimit small = {16 * KIB, 16 * KIB};
  int i;
  allocate(KIB);
  KIT_REQUIRE(setrlimit(RLIMIT_FSIZE, &small) == 0);
  for (i = 0; i < 500; ++i) MUST(cuMemFree, allocate(KIB));
}

int main(int count, char** arguments) {
  static const scenario all[] = {{"plain", plain},
                                 {"crash", crash},
                                 {"waiting", waiting},
                                 {"out_of_memory", out_of_memory},
                                 {"two_gpus", two_gpus},
                                 {"plug_ins", plug_ins},
                                 {"other_stacks", other_stacks},
                                 {"passed_on", passed_on},
                                 {"a_full_disk", a_full_disk},
                                 {"a_final_reset", a_final_reset}};
  words = arguments;
  if (count > 1 && strcmp(arguments[1], "forks") == 0) return forks(), 0;
  return run_scenario(arguments[1], all, COUNT(all));
}
