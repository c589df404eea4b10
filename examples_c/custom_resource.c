/* A resource of your own, written as C callbacks, made the current resource of the device. This one
 * prints each call and passes it to a pool. */
#include <stdio.h>
#include <stdlib.h>
#include <weir/weir.h>

static void check(weir_status status) {
  if (status != WEIR_OK) {
    fprintf(stderr, "%s\n", weir_last_error_message());
    exit(1);
  }
}

/* The callbacks' object is the pool that they own. */
static weir_status allocate(void* pool, weir_stream stream, size_t bytes, size_t alignment,
                            void** out) {
  printf("allocate %zu bytes\n", bytes);
  return weir_allocate(weir_any_resource_ref(pool), stream, bytes, alignment, out);
}

static weir_status deallocate(void* pool, weir_stream stream, void* block, size_t bytes,
                              size_t alignment) {
  printf("free %zu bytes\n", bytes);
  return weir_deallocate(weir_any_resource_ref(pool), stream, block, bytes, alignment);
}

static weir_status get_property(void* pool, const char* name, void* value, size_t value_size) {
  return weir_resource_get_property(weir_any_resource_ref(pool), name, value, value_size);
}

static void release(void* pool) {
  printf("the last owner has gone\n");
  weir_any_resource_release(pool);
}

/* Any library in the process can do this, knowing nothing of the resource above. */
static void use_the_current_resource(void) {
  weir_any_resource* current;
  void* block;
  check(weir_current_resource_get(0, &current));
  check(weir_allocate(weir_any_resource_ref(current), NULL, 1000, 0, &block));
  check(weir_deallocate(weir_any_resource_ref(current), NULL, block, 1000, 0));
  weir_any_resource_release(current);
}

int main(void) {
  const weir_resource_vtable table = {.struct_size = sizeof table,
                                      .allocate = allocate,
                                      .deallocate = deallocate,
                                      .get_property = get_property,
                                      .release = release};
  weir_any_resource* pool;
  weir_any_resource* printing;
  check(weir_device_pool_create(NULL, &pool));
  check(weir_user_resource_create(pool, &table, &printing));

  check(weir_current_resource_set(0, weir_any_resource_ref(printing)));
  weir_any_resource_release(printing); /* the registry is now its only owner */
  use_the_current_resource();
  check(weir_current_resource_reset(0));
  return 0;
}
