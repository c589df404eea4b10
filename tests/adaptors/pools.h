/* For the tests that need a driver. */
#ifndef WEIR_TESTS_ADAPTORS_POOLS_H
#define WEIR_TESTS_ADAPTORS_POOLS_H

#include "mock.h"
#include "weir_kit.h"

static inline weir_any_resource* pool_of(size_t max_size) {
  weir_pool_properties* properties = NULL;
  weir_any_resource* pool = NULL;
  CHECK_OK(weir_pool_properties_create(&properties));
  CHECK_OK(weir_pool_properties_set_max_size(properties, max_size));
  CHECK_OK(weir_device_pool_create(properties, &pool));
  weir_pool_properties_destroy(properties);
  return pool;
}

static inline size_t live_in(const weir_any_resource* pool) {
  weir_pool_statistics statistics = {.struct_size = sizeof statistics};
  CHECK_OK(weir_pool_get_statistics(ref_of(pool), &statistics));
  return statistics.live_bytes;
}

/* Sets `function` to one of the simulator's controls. */
#define FIND_CONTROL(function, name)             \
  do {                                           \
    void* address = kit_symbol(name);            \
    memcpy(&function, &address, sizeof address); \
  } while (0)

#endif
