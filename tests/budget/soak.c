/* Threads use, prefetch, spill and replace buffers that fill all four tiers, and verify every word.
 * The arguments are the seconds to run, and the largest buffer in KiB. */
#include <pthread.h>

#include "budget.h"

enum { THREADS = 32, BUFFERS = 16 * THREADS };

typedef struct {
  weir_spillable* data;
  uint32_t seed;
  pthread_rwlock_t turn;
} slot;

static weir_buffer_resource* br;
static slot slots[BUFFERS];
static size_t largest = 64 * KIB, verified, found[4];
static int stopping;

static void replace(slot* self, weir_stream stream, unsigned* random) {
  const size_t bytes = 4 * (1 + rand_r(random) % (largest / 4));
  weir_reservation* room = NULL;
  weir_buffer* buffer = NULL;
  weir_spillable_destroy(self->data);
  CHECK_OK(weir_buffer_resource_reserve_and_spill(br, bytes, false, &room));
  CHECK_OK(weir_reservation_make_buffer(room, stream, bytes, 0, &buffer));
  weir_reservation_destroy(room);
  kit_fill(stream, weir_buffer_data(buffer), bytes, self->seed = rand_r(random), 0);
  CHECK_OK(weir_spillable_create(buffer, &self->data));
}

static void use(slot* self, weir_stream stream, bool writes, unsigned delay_ms) {
  const size_t bytes = weir_spillable_size(self->data);
  ADD(found[location_of(self->data)], 1);
  void* data = acquire(self->data, stream);
  kit_check(stream, data, bytes, self->seed, delay_ms);
  if (writes) kit_fill(stream, data, bytes, ++self->seed, 0);
  CHECK_OK(weir_spillable_give_back(self->data, stream));
  ADD(verified, bytes);
}

static void* work(void* seed) {
  unsigned random = (unsigned)(uintptr_t)seed;
  kit_init();
  weir_stream stream = kit_stream_create();
  for (int step = 0; step < 40 || !LOAD(stopping); ++step) {
    slot* self = &slots[rand_r(&random) % BUFFERS];
    const int choice = rand_r(&random) % 100;
    const bool is_alone = choice < 50;
    (is_alone ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&self->turn);
    if (choice < 4) {
      replace(self, stream, &random);
    } else if (choice < 10) {
      CHECK_OK((choice < 8 ? weir_spillable_spill_async : weir_spillable_spill)(self->data));
    } else if (choice < 14) {
      CHECK_OK(weir_spillable_prefetch(self->data));
      CHECK_OK(weir_spillable_wait(self->data));
    } else if (choice < 90) {
      use(self, stream, is_alone, choice % 16 == 0);
    } else {
      CHECK_OK(weir_spillable_prefetch(self->data));
    }
    pthread_rwlock_unlock(&self->turn);
    if (choice == 0) {
      kit_stream_destroy(stream);
      stream = kit_stream_create();
    }
  }
  kit_stream_destroy(stream);
  return NULL;
}

static int64_t peak_of(weir_memory_type type) {
  weir_memory_record record = {.struct_size = sizeof record};
  CHECK_OK(weir_memory_record_get(ref_of(br, type), &record));
  return record.peak_live_bytes;
}

int main(int count, char** arguments) {
  const int seconds = count > 1 ? atoi(arguments[1]) : 2;
  pthread_t threads[THREADS];
  unsigned random = 0;
  if (count > 2) largest = atoi(arguments[2]) * KIB;
  kit_init();
  /* Each thread's buffer always fits the device, and the disk gets about half of the rest. */
  const int64_t limit = (int64_t)(THREADS * largest);
  br = MAKE_BUDGET_WITH("spill_directory", ".", "pinned_memory", "on");
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, limit));
  CHECK_OK(weir_buffer_resource_set_limit(br, PINNED, 2 * limit));
  CHECK_OK(weir_buffer_resource_set_limit(br, HOST, 4 * limit));
  for (int i = 0; i < BUFFERS; ++i) {
    pthread_rwlock_init(&slots[i].turn, NULL);
    replace(&slots[i], NULL, &random);
  }
  for (uintptr_t i = 0; i < THREADS; ++i) {
    CHECK_EQUAL(pthread_create(&threads[i], NULL, work, (void*)(i + 1)), 0);
  }
  for (int i = 0; i < 2 * seconds; ++i) pause_ms(500);
  ADD(stopping, 1);
  for (int i = 0; i < THREADS; ++i) pthread_join(threads[i], NULL);
  for (int i = 0; i < BUFFERS; ++i) {
    use(&slots[i], NULL, false, 0);
    weir_spillable_destroy(slots[i].data);
  }
  CHECK_EQUAL(kit_wrong_words(), 0);
  printf("%zu MiB verified; acquired from the device %zu, pinned %zu, host %zu, disk %zu times\n",
         verified / MIB, found[DEVICE], found[PINNED], found[HOST], found[DISK]);
  for (weir_location location = DEVICE; location <= DISK; ++location) CHECK(found[location] > 0);
  CHECK(peak_of(DEVICE) <= limit && peak_of(PINNED) <= 2 * limit && peak_of(HOST) <= 4 * limit);
  finish(br);
  return 0;
}
