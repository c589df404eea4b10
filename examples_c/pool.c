/* A device pool with a limit, from C99 with no CUDA toolkit. The pool is fragmented on purpose, and
 * still serves a block as large as all of its holes together. */
#include <stdio.h>
#include <stdlib.h>
#include <weir/weir.h>

#define MIB ((size_t)1 << 20)

static void check(weir_status status) {
  if (status != WEIR_OK) {
    fprintf(stderr, "%s\n", weir_last_error_message());
    exit(1);
  }
}

static void report(const char* step, weir_resource_ref pool) {
  weir_pool_statistics statistics = {.struct_size = sizeof statistics};
  check(weir_pool_get_statistics(pool, &statistics));
  printf("%-26s %3zu MiB live, %3zu MiB held\n", step, statistics.live_bytes / MIB,
         statistics.held_bytes / MIB);
}

int main(void) {
  weir_pool_properties* properties;
  weir_any_resource* owner;
  check(weir_pool_properties_create(&properties));
  check(weir_pool_properties_set_max_size(properties, 256 * MIB));
  check(weir_device_pool_create(properties, &owner));
  weir_pool_properties_destroy(properties);

  const weir_resource_ref pool = weir_any_resource_ref(owner);
  const weir_stream stream = NULL; /* or any cudaStream_t */

  void* blocks[16];
  for (int i = 0; i < 16; ++i) check(weir_allocate(pool, stream, 16 * MIB, 0, &blocks[i]));
  report("16 blocks of 16 MiB:", pool);

  for (int i = 0; i < 16; i += 2) check(weir_deallocate(pool, stream, blocks[i], 16 * MIB, 0));
  report("every other one freed:", pool);

  void* large;
  check(weir_allocate(pool, stream, 128 * MIB, 0, &large));
  report("one block of 128 MiB:", pool);

  void* too_much;
  if (weir_allocate(pool, stream, MIB, 0, &too_much) == WEIR_ERROR_OUT_OF_MEMORY) {
    printf("1 MiB more is refused, as it should be:\n  %s\n", weir_last_error_message());
  }

  check(weir_deallocate(pool, stream, large, 128 * MIB, 0));
  for (int i = 1; i < 16; i += 2) check(weir_deallocate(pool, stream, blocks[i], 16 * MIB, 0));
  size_t released;
  check(weir_pool_trim(pool, 0, &released));
  report("all freed and trimmed:", pool);

  weir_any_resource_release(owner);
  return 0;
}
