/* A user's resource over host memory that records what reaches it and fails on request. It is not
 * thread-safe. */
#ifndef WEIR_TESTS_ADAPTORS_MOCK_H
#define WEIR_TESTS_ADAPTORS_MOCK_H

#include <pthread.h>

#include "check.h"

/* Handles that only the mock sees. */
#define STREAM_A ((weir_stream)0xabc0)
#define STREAM_B ((weir_stream)0xdef0)

/* Set the first group of fields, and leave the rest zero. */
typedef struct mock {
  size_t capacity; /* live bytes before it is out of memory; 0 for no bound */
  weir_status allocate_status;
  weir_status free_status;
  bool synchronous_only;
  const char* access;           /* NULL for WEIR_PROPERTY_HOST_ACCESSIBLE */
  int colour;                   /* the value of the property "test.colour"; 0 for none */
  void (*inside)(struct mock*); /* runs within each allocation and free */

  size_t live_bytes;
  size_t allocations; /* attempts, failed or not */
  size_t frees;
  size_t sync_calls;
  size_t last_bytes;
  size_t last_alignment;
  weir_stream last_stream;
  int owners;
} mock;

static inline void mock_note(mock* self, weir_stream stream, size_t bytes, size_t alignment) {
  self->last_stream = stream;
  self->last_bytes = bytes;
  self->last_alignment = alignment;
  if (self->inside != NULL) self->inside(self);
}

static inline weir_status mock_allocate(void* object, weir_stream stream, size_t bytes,
                                        size_t alignment, void** out) {
  mock* self = object;
  ++self->allocations;
  mock_note(self, stream, bytes, alignment);
  if (self->allocate_status != WEIR_OK) return self->allocate_status;
  if (self->capacity != 0 && self->live_bytes + bytes > self->capacity) {
    weir_set_last_error_message("the mock is full");
    return WEIR_ERROR_OUT_OF_MEMORY;
  }
  CHECK_EQUAL(posix_memalign(out, alignment < sizeof(void*) ? sizeof(void*) : alignment, bytes), 0);
  self->live_bytes += bytes;
  return WEIR_OK;
}

static inline weir_status mock_deallocate(void* object, weir_stream stream, void* ptr, size_t bytes,
                                          size_t alignment) {
  mock* self = object;
  mock_note(self, stream, bytes, alignment);
  if (self->free_status != WEIR_OK) return self->free_status;
  CHECK(bytes <= self->live_bytes);
  self->live_bytes -= bytes;
  ++self->frees;
  free(ptr);
  return WEIR_OK;
}

static inline weir_status mock_allocate_sync(void* object, size_t bytes, size_t alignment,
                                             void** out) {
  ++((mock*)object)->sync_calls;
  return mock_allocate(object, NULL, bytes, alignment, out);
}

static inline weir_status mock_deallocate_sync(void* object, void* ptr, size_t bytes,
                                               size_t alignment) {
  ++((mock*)object)->sync_calls;
  return mock_deallocate(object, NULL, ptr, bytes, alignment);
}

static inline weir_status mock_get_property(void* object, const char* name, void* value,
                                            size_t value_size) {
  const mock* self = object;
  if (strcmp(name, self->access ? self->access : WEIR_PROPERTY_HOST_ACCESSIBLE) == 0)
    return WEIR_OK;
  if (strcmp(name, "test.colour") != 0 || self->colour == 0) return WEIR_ERROR_MISSING_PROPERTY;
  if (value != NULL && value_size != sizeof self->colour) return WEIR_ERROR_INVALID_ARGUMENT;
  if (value != NULL) memcpy(value, &self->colour, value_size);
  return WEIR_OK;
}

static inline weir_status mock_retain(void* object, void** owned) {
  ++((mock*)object)->owners;
  *owned = object;
  return WEIR_OK;
}

static inline void mock_release(void* object) { --((mock*)object)->owners; }

static inline weir_resource_ref mock_ref(mock* self) {
  static const weir_resource_vtable ordered = {.struct_size = sizeof(weir_resource_vtable),
                                               .allocate = mock_allocate,
                                               .deallocate = mock_deallocate,
                                               .allocate_sync = mock_allocate_sync,
                                               .deallocate_sync = mock_deallocate_sync,
                                               .get_property = mock_get_property,
                                               .retain = mock_retain,
                                               .release = mock_release};
  static const weir_resource_vtable synchronous = {.struct_size = sizeof(weir_resource_vtable),
                                                   .allocate_sync = mock_allocate_sync,
                                                   .deallocate_sync = mock_deallocate_sync,
                                                   .get_property = mock_get_property,
                                                   .retain = mock_retain,
                                                   .release = mock_release};
  const weir_resource_ref ref = {self, self->synchronous_only ? &synchronous : &ordered};
  return ref;
}

static inline weir_resource_ref ref_of(const weir_any_resource* resource) {
  return weir_any_resource_ref(resource);
}

static inline void* take(const weir_any_resource* resource, size_t bytes) {
  void* block = NULL;
  CHECK_OK(weir_allocate_sync(ref_of(resource), bytes, 0, &block));
  return block;
}

static inline void give(const weir_any_resource* resource, void* block, size_t bytes) {
  CHECK_OK(weir_deallocate_sync(ref_of(resource), block, bytes, 0));
}

/* The status of a request that must not give a block. */
static inline weir_status refusal(const weir_any_resource* resource, size_t bytes) {
  void* block = &block;
  const weir_status status = weir_allocate_sync(ref_of(resource), bytes, 0, &block);
  CHECK(block == NULL);
  return status;
}

enum { THREADS = 4 };

static inline void on_threads(void* (*work)(void*), void* argument) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; ++i)
    CHECK_EQUAL(pthread_create(&threads[i], NULL, work, argument), 0);
  for (int i = 0; i < THREADS; ++i) CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
}

enum { CHURN_ROUNDS = 2000, CHURN_BYTES = 256 };

/* Allocates and frees one block at a time. */
static inline void* churn(void* resource) {
  for (int i = 0; i < CHURN_ROUNDS; ++i) give(resource, take(resource, CHURN_BYTES), CHURN_BYTES);
  return NULL;
}

static inline weir_any_resource* make_host(void) {
  weir_any_resource* host = NULL;
  CHECK_OK(weir_host_resource_create(&host));
  return host;
}

#endif
