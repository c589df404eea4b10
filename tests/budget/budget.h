/* Short ways to make and inspect a BufferResource. */
#ifndef WEIR_TESTS_BUDGET_H
#define WEIR_TESTS_BUDGET_H

#include "../buffers/fixtures.h"

#define DEVICE WEIR_MEMORY_DEVICE
#define PINNED WEIR_MEMORY_PINNED_HOST
#define HOST WEIR_MEMORY_HOST
#define DISK WEIR_LOCATION_DISK
#define DEVICE_REF weir_buffer_resource_device_ref

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define ADD(variable, amount) __atomic_add_fetch(&(variable), amount, __ATOMIC_SEQ_CST)

enum { WITH_PINNED = 1, WITH_THREAD = 2 };

/* A BufferResource that is the only owner of a device pool of this size. */
static inline weir_buffer_resource* make_budget_over(size_t pool_size, int features) {
  weir_any_resource* pool = make_pool(pool_size, WEIR_BACKING_AUTO, false);
  weir_pool_properties* pinned = NULL;
  weir_buffer_resource* br = NULL;
  if (features & WITH_PINNED) CHECK_OK(weir_pool_properties_create(&pinned));
  CHECK_OK(weir_buffer_resource_create(REF(pool), pinned, features & WITH_THREAD ? 1000000 : -1, 2,
                                       NULL, &br));
  weir_pool_properties_destroy(pinned);
  weir_any_resource_release(pool);
  return br;
}

static inline weir_buffer_resource* make_budget(int64_t device_limit, int features) {
  weir_buffer_resource* br = make_budget_over(WEIR_UNLIMITED, features);
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, device_limit));
  return br;
}

/* Over an unlimited pool. The arguments are keys and values in turn. */
#define MAKE_BUDGET_WITH(...) make_budget_with((const char* const[]){__VA_ARGS__, NULL})

static inline weir_status try_budget_with(const char* const* pairs, weir_buffer_resource** br) {
  weir_any_resource* pool = made(make_device_pool);
  const char *keys[16], *values[16];
  size_t count = 0;
  for (; pairs[2 * count]; ++count) {
    keys[count] = pairs[2 * count];
    values[count] = pairs[2 * count + 1];
  }
  const weir_status status = weir_buffer_resource_from_options(REF(pool), keys, values, count, br);
  weir_any_resource_release(pool);
  return status;
}

static inline weir_buffer_resource* make_budget_with(const char* const* pairs) {
  weir_buffer_resource* br = NULL;
  CHECK_OK(try_budget_with(pairs, &br));
  return br;
}

static inline weir_resource_ref ref_of(const weir_buffer_resource* br, weir_memory_type type) {
  if (type == DEVICE) return DEVICE_REF(br);
  return type == HOST ? weir_buffer_resource_host_ref(br) : weir_buffer_resource_try_pinned_ref(br);
}

static inline weir_memory_balance balance_of(const weir_buffer_resource* br,
                                             weir_memory_type type) {
  weir_memory_balance balance = {.struct_size = sizeof balance};
  CHECK_OK(weir_buffer_resource_get_balance(br, type, &balance));
  return balance;
}

static inline weir_memory_balance disk_of(const weir_buffer_resource* br) {
  weir_memory_balance balance = {.struct_size = sizeof balance};
  CHECK_OK(weir_buffer_resource_get_disk_balance(br, &balance));
  return balance;
}

/* All 0 if nothing has been added under the name. */
static inline weir_statistic figure_of(const weir_buffer_resource* br, const char* name) {
  weir_statistic figure = {.struct_size = sizeof figure};
  weir_statistics* statistics = NULL;
  CHECK_OK(weir_buffer_resource_get_statistics(br, &statistics));
  weir_statistics_get(statistics, name, &figure);
  weir_statistics_release(statistics);
  return figure;
}

static inline void check_nothing_is_left(const weir_buffer_resource* br) {
  for (weir_memory_type type = DEVICE; type <= HOST; ++type) {
    CHECK_EQUAL(balance_of(br, type).live, 0);
    CHECK_EQUAL(balance_of(br, type).reserved, 0);
  }
  CHECK_EQUAL(disk_of(br).live, 0);
  CHECK_EQUAL(statistics_of(DEVICE_REF(br)).live_bytes, 0);
}

static inline void finish(weir_buffer_resource* br) {
  check_nothing_is_left(br);
  weir_buffer_resource_release(br);
}

static inline weir_reservation* reserve(const weir_buffer_resource* br, weir_memory_type type,
                                        size_t bytes) {
  weir_reservation* reservation = NULL;
  CHECK_OK(weir_buffer_resource_reserve(br, type, bytes, true, &reservation, NULL));
  return reservation;
}

static inline uint64_t add_function(const weir_buffer_resource* br, int priority,
                                    weir_spill_function function, void* data,
                                    weir_destructor destructor) {
  uint64_t id = 0;
  CHECK_OK(weir_buffer_resource_add_spill_function(br, priority, function, data, destructor, &id));
  return id;
}

static inline size_t spill(const weir_buffer_resource* br, size_t bytes) {
  size_t freed = 0;
  CHECK_OK(weir_buffer_resource_spill(br, bytes, &freed));
  return freed;
}

/* A spillable buffer that a kernel fills. */
static inline weir_spillable* make_spillable_of(const weir_buffer_resource* br, size_t bytes,
                                                weir_stream stream, uint32_t seed,
                                                unsigned delay_ms) {
  weir_buffer* buffer = make_buffer(DEVICE_REF(br), stream, bytes);
  weir_spillable* spillable = NULL;
  kit_fill(stream, weir_buffer_data(buffer), bytes, seed, delay_ms);
  CHECK_OK(weir_spillable_create(buffer, &spillable));
  return spillable;
}

static inline weir_spillable* make_spillable(const weir_buffer_resource* br, weir_stream stream,
                                             uint32_t seed, unsigned delay_ms) {
  return make_spillable_of(br, MIB, stream, seed, delay_ms);
}

static inline weir_location location_of(const weir_spillable* spillable) {
  weir_location location = -1;
  CHECK_OK(weir_spillable_get_location(spillable, &location));
  return location;
}

static inline weir_memory_type place_of(const weir_spillable* spillable) {
  weir_memory_type type = -1;
  CHECK_OK(weir_spillable_get_memory_type(spillable, &type));
  return type;
}

static inline void* acquire(const weir_spillable* spillable, weir_stream stream) {
  void* data = NULL;
  CHECK_OK(weir_spillable_acquire(spillable, stream, &data));
  return data;
}

/* Queues a check of the contents, which kit_wrong_words reports. */
static inline void verify(const weir_spillable* spillable, weir_stream stream, uint32_t seed) {
  kit_check(stream, acquire(spillable, stream), weir_spillable_size(spillable), seed, 0);
  CHECK_OK(weir_spillable_give_back(spillable, stream));
}

/* Verifies and destroys buffers whose seeds are their indices, and then the BufferResource. */
static inline void verify_and_finish(weir_buffer_resource* br, weir_spillable* const* all,
                                     int count, weir_stream stream) {
  for (int i = 0; i < count; ++i) {
    verify(all[i], stream, i);
    weir_spillable_destroy(all[i]);
  }
  CHECK_EQUAL(kit_wrong_words(), 0);
  finish(br);
}

#endif
