/* A user's program as it was built for the frozen header. It must go on working with every later
 * library, so change it only by adding to it. It passes each kind of thing that crosses the ABI: a
 * struct by value, structs that open with their size, a table of callbacks, strings and statuses.
 */
#include "../support/check.h"

typedef struct forwarder {
  weir_resource_ref upstream;
  int calls;
  int releases;
} forwarder;

static weir_status forward_allocate(void* object, weir_stream stream, size_t bytes,
                                    size_t alignment, void** out) {
  ++((forwarder*)object)->calls;
  return weir_allocate(((forwarder*)object)->upstream, stream, bytes, alignment, out);
}

static weir_status forward_deallocate(void* object, weir_stream stream, void* block, size_t bytes,
                                      size_t alignment) {
  ++((forwarder*)object)->calls;
  return weir_deallocate(((forwarder*)object)->upstream, stream, block, bytes, alignment);
}

static void count_release(void* object) { ++((forwarder*)object)->releases; }

static void a_table_of_callbacks_is_called(weir_resource_ref pool) {
  const weir_resource_vtable table = {.struct_size = sizeof table,
                                      .allocate = forward_allocate,
                                      .deallocate = forward_deallocate,
                                      .release = count_release};
  forwarder object = {pool, 0, 0};
  weir_any_resource* user = NULL;
  void* block = NULL;
  CHECK_OK(weir_user_resource_create(&object, &table, &user));
  CHECK_OK(weir_allocate(weir_any_resource_ref(user), NULL, 1000, 4096, &block));
  CHECK_EQUAL((uintptr_t)block % 4096, 0);
  CHECK_OK(weir_deallocate(weir_any_resource_ref(user), NULL, block, 1000, 4096));
  weir_any_resource_release(user);
  CHECK_EQUAL(object.calls, 2);
  CHECK_EQUAL(object.releases, 1);
}

static void statistics_fill_the_old_struct_and_no_more(weir_resource_ref pool) {
  struct {
    weir_pool_statistics statistics;
    size_t guard;
  } padded = {.statistics.struct_size = sizeof(weir_pool_statistics), .guard = 12345};
  weir_buffer* buffer = NULL;
  CHECK_OK(weir_buffer_create(pool, NULL, MIB, 0, &buffer));
  CHECK(weir_buffer_data(buffer) != NULL);
  CHECK_OK(weir_pool_get_statistics(pool, &padded.statistics));
  CHECK_EQUAL(padded.statistics.live_bytes, MIB);
  CHECK_EQUAL(padded.statistics.max_size, 64 * MIB);
  CHECK_EQUAL(padded.guard, 12345);
  weir_buffer_destroy(buffer);
}

static void statuses_and_names_keep_their_meaning(weir_resource_ref pool) {
  weir_backing backing = WEIR_BACKING_AUTO;
  void* block = NULL;
  int device = -1;
  CHECK_EQUAL(weir_allocate(pool, NULL, 65 * MIB, 0, &block), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_EQUAL(weir_allocate(pool, NULL, 8, 3, &block), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_OK(weir_pool_get_backing(pool, &backing));
  CHECK_EQUAL(backing, WEIR_BACKING_MAPPED);
  CHECK(weir_resource_has_property(pool, WEIR_PROPERTY_DEVICE_ACCESSIBLE));
  CHECK_OK(weir_resource_get_property(pool, WEIR_PROPERTY_DEVICE, &device, sizeof device));
  CHECK_EQUAL(device, 0);
}

static void options_keep_their_keys(weir_resource_ref pool) {
  const char* const keys[] = {"spill_device_limit"};
  const char* const values[] = {"32MiB"};
  weir_buffer_resource* budget = NULL;
  CHECK_OK(weir_buffer_resource_from_options(pool, keys, values, 1, &budget));
  const weir_resource_ref host = weir_buffer_resource_host_ref(budget);
  CHECK(weir_resource_has_property(host, WEIR_PROPERTY_HOST_ACCESSIBLE));
  weir_buffer_resource_release(budget);
}

int main(void) {
  weir_pool_properties* properties = NULL;
  weir_any_resource* owner = NULL;
  CHECK(weir_version() >= WEIR_VERSION);
  CHECK_OK(weir_pool_properties_create(&properties));
  CHECK_OK(weir_pool_properties_set_max_size(properties, 64 * MIB));
  CHECK_OK(weir_device_pool_create(properties, &owner));
  weir_pool_properties_destroy(properties);

  const weir_resource_ref pool = weir_any_resource_ref(owner);
  RUN(a_table_of_callbacks_is_called(pool));
  RUN(statistics_fill_the_old_struct_and_no_more(pool));
  RUN(statuses_and_names_keep_their_meaning(pool));
  RUN(options_keep_their_keys(pool));
  weir_any_resource_release(owner);
  return 0;
}
