/* Pools made under a given WEIR_DEBUG, which is read each time a resource is made. */
#ifndef WEIR_TESTS_DEBUG_SWITCHED_H
#define WEIR_TESTS_DEBUG_SWITCHED_H

#include "resources.h"
#include "weir_kit.h"

static inline weir_any_resource* pool_under(const char* switches, size_t max_size) {
  setenv("WEIR_DEBUG", switches, 1);
  return make_pool(max_size, WEIR_BACKING_AUTO, false);
}

static inline char* take(const weir_any_resource* resource, kit_stream stream, size_t bytes) {
  void* block = NULL;
  CHECK_OK(weir_allocate(weir_any_resource_ref(resource), stream, bytes, 0, &block));
  return block;
}

static inline void give(const weir_any_resource* resource, kit_stream stream, void* block,
                        size_t bytes) {
  CHECK_OK(weir_deallocate(weir_any_resource_ref(resource), stream, block, bytes, 0));
}

/* Fails unless the text contains what the format makes. */
#define CHECK_HAS(text, ...)                                          \
  do {                                                                \
    char wanted[1000];                                                \
    snprintf(wanted, sizeof wanted, __VA_ARGS__);                     \
    if (!strstr(text, wanted)) printf("no %s in %s\n", wanted, text); \
    CHECK(strstr(text, wanted) != NULL);                              \
  } while (0)

#endif
