/* Held memory, host memory and events stay bounded as streams and threads come and go, and host
 * memory for each block stays flat as the blocks multiply. It runs on the simulator, which counts
 * the events. */
#include <malloc.h>
#include <pthread.h>

#include "check.h"
#include "weir_kit.h"
#include "weir_sim.h"

enum { STREAMS = 1000000, THREADS = 10000, BLOCKS = 1000000 };
/* A pool remembers 128 streams that have nothing in it, and keeps at most 16 events for each. */
enum { MOST_EVENTS = 128 * 16 };
/* One visitor in so many frees often enough to leave some of it unfenced. */
enum { BUSY_ONE_IN = 100, BUSY_FREES = 100 };

/* malloc counts the untouched bytes that align a heap's two tables to huge pages. */
#define PADDING (4 * MIB)

static weir_resource_ref pool;

/* The simulator's share is included. */
static size_t host_bytes(void) {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

static uint64_t events(void) {
  return ((__typeof__(&weir_sim_get))kit_symbol("weir_sim_get"))("events");
}

/* Frees blocks of its own, and one that the stream before it allocated. */
static void visit(weir_stream stream) {
  static void* handed_on;
  static int visits;
  const bool busy = ++visits % BUSY_ONE_IN == 0;
  for (int i = 0; i < (busy ? BUSY_FREES : 1); ++i) {
    const size_t bytes = busy && i % 2 == 1 ? 4 * MIB : KIB;
    void* block = NULL;
    CHECK_OK(weir_allocate(pool, stream, bytes, 0, &block));
    CHECK_OK(weir_deallocate(pool, stream, block, bytes, 0));
  }
  CHECK_OK(weir_deallocate(pool, stream, handed_on, 2 * KIB, 0));
  handed_on = NULL;
  if (stream != NULL) CHECK_OK(weir_allocate(pool, stream, 2 * KIB, 0, &handed_on));
}

static void one_stream(void) {
  const kit_stream stream = kit_stream_create();
  visit(stream);
  kit_stream_destroy(stream);
}

static void* on_the_per_thread_stream(void* unused) {
  visit((weir_stream)2);
  return unused;
}

static void one_thread(void) {
  pthread_t thread;
  CHECK_OK(pthread_create(&thread, NULL, on_the_per_thread_stream, NULL));
  pthread_join(thread, NULL);
}

static void passers_by_leave_nothing(const char* what, void (*pass)(void), int count) {
  size_t settled = 0;
  for (int i = 0; i < count; ++i) {
    pass();
    if (i == count / 10) settled = host_bytes();
  }
  visit(NULL);
  weir_pool_statistics now = {.struct_size = sizeof now};
  CHECK_OK(weir_pool_get_statistics(pool, &now));
  printf("%d %s: host memory %zu KiB after a tenth and %zu KiB at the end, %llu events\n", count,
         what, settled / KIB, host_bytes() / KIB, (unsigned long long)events());
  printf("%zu MiB held at most\n", now.peak_held_bytes / MIB);
  CHECK(now.peak_held_bytes <= 64 * MIB);
  CHECK(host_bytes() <= settled + 256 * KIB);
  CHECK(events() <= MOST_EVENTS);
}

static void host_memory_for_each_block_stays_flat(void) {
  static void* blocks[BLOCKS];
  const size_t before = host_bytes();
  for (size_t i = 0; i < BLOCKS; ++i) {
    CHECK_OK(weir_allocate(pool, NULL, 1 + i % 4000, 0, &blocks[i]));
    if ((i + 1) % (BLOCKS / 10) == 0) {
      const size_t each = (host_bytes() - before) / (i + 1);
      printf("%zu live blocks: %zu bytes each\n", i + 1, each);
      CHECK(each > 0 && each <= 112 + PADDING / (i + 1));
    }
  }
  for (size_t i = 0; i < BLOCKS; ++i) {
    CHECK_OK(weir_deallocate(pool, NULL, blocks[i], 1 + i % 4000, 0));
  }
}

int main(void) {
  weir_any_resource* owner = NULL;
  if (!kit_is_simulated()) skip("it needs the simulated driver");
  kit_init();
  CHECK_OK(weir_device_pool_create(NULL, &owner));
  pool = weir_any_resource_ref(owner);
  passers_by_leave_nothing("streams", one_stream, STREAMS);
  passers_by_leave_nothing("threads", one_thread, THREADS);
  host_memory_for_each_block_stays_flat();
  weir_any_resource_release(owner);
  CHECK_EQUAL(events(), 0);
  return 0;
}
