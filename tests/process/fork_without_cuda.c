/* A process that never uses CUDA forks while the background thread is watching a host pool. */
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static weir_any_resource* host;

static weir_resource_ref pool_that_keeps_nothing(weir_resource_ref* upstream) {
  weir_any_resource *counted = NULL, *pool = NULL;
  weir_pool_properties* properties = NULL;
  CHECK_OK(weir_limit_adaptor_create(weir_any_resource_ref(host), 1024 * MIB, 0, &counted));
  *upstream = weir_any_resource_ref(counted);
  CHECK_OK(weir_pool_properties_create(&properties));
  CHECK_OK(weir_pool_properties_set_release_threshold(properties, 0));
  CHECK_OK(weir_slab_pool_create(*upstream, properties, &pool));
  weir_pool_properties_destroy(properties);
  weir_any_resource_release(counted);
  return weir_any_resource_ref(pool);
}

/* It asks the upstream, since asking the pool would apply the threshold. */
static void a_new_pool_gives_its_memory_back_unasked(void) {
  weir_resource_ref upstream;
  const weir_resource_ref pool = pool_that_keeps_nothing(&upstream);
  void* block = NULL;
  size_t held = 1;
  alarm(20);
  CHECK_OK(weir_allocate_sync(pool, 64 * MIB, 0, &block));
  CHECK_OK(weir_deallocate_sync(pool, block, 64 * MIB, 0));
  while (held > 0) {
    usleep(1000);
    CHECK_OK(weir_limit_adaptor_get_live_bytes(upstream, &held));
  }
}

int main(void) {
  weir_resource_ref upstream;
  void* keeps_the_thread_busy = NULL;
  CHECK_OK(weir_host_resource_create(&host));
  CHECK_OK(weir_allocate_sync(pool_that_keeps_nothing(&upstream), KIB, 0, &keeps_the_thread_busy));
  for (int i = 0; i < 20; ++i) {
    int status = -1;
    const pid_t child = fork();
    a_new_pool_gives_its_memory_back_unasked();
    if (child == 0) _exit(0);
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
  }
  /* The pools are left alive on purpose. */
  _exit(0);
}
