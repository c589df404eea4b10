/* Forks while other threads are inside the pool, so that children inherit its locks held. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "weir_kit.h"

enum { THREADS = 3, FORKS = 100 };

static weir_any_resource* owner;
static weir_resource_ref pool;
static int stop;

static void* churn(void* unused) {
  kit_init();
  const kit_stream stream = kit_stream_create();
  for (size_t step = 0; !__atomic_load_n(&stop, __ATOMIC_RELAXED); ++step) {
    const size_t bytes = (size_t)256 << step % 16;
    weir_any_resource* current = NULL;
    void* block = NULL;
    CHECK_OK(weir_current_resource_get(0, &current));
    CHECK_OK(weir_allocate(pool, stream, bytes, 0, &block));
    CHECK_OK(weir_deallocate(pool, stream, block, bytes, 0));
    if (step % 8 == 0) CHECK_OK(weir_pool_trim(pool, 0, NULL));
    weir_any_resource_release(current);
  }
  kit_stream_destroy(stream);
  return unused;
}

static void in_the_child(void* block, weir_buffer* buffer) {
  weir_any_resource* current = NULL;
  void* another = NULL;
  alarm(10);
  CHECK_EQUAL(weir_allocate(pool, NULL, KIB, 0, &another), WEIR_ERROR_INVALID_STATE);
  CHECK_MESSAGE_HAS("forked");
  CHECK_EQUAL(weir_pool_trim(pool, 0, NULL), WEIR_ERROR_INVALID_STATE);
  CHECK_EQUAL(weir_current_resource_get(0, &current), WEIR_ERROR_INVALID_STATE);
  CHECK(weir_resource_has_property(pool, WEIR_PROPERTY_DEVICE_ACCESSIBLE));
  CHECK_OK(weir_deallocate(pool, NULL, block, KIB, 0));
  weir_buffer_destroy(buffer);
  weir_any_resource_release(owner);
  /* The driver's own exit handlers are not safe in a child, but the simulator's must run. */
  if (kit_is_simulated()) exit(0);
  _exit(0);
}

int main(void) {
  pthread_t threads[THREADS];
  weir_buffer* buffer = NULL;
  void* block = NULL;
  skip_without_driver();
  kit_init();
  CHECK_OK(weir_device_pool_create(NULL, &owner));
  pool = weir_any_resource_ref(owner);
  CHECK_OK(weir_current_resource_set(0, pool));
  CHECK_OK(weir_allocate(pool, NULL, KIB, 0, &block));
  CHECK_OK(weir_buffer_create(pool, NULL, MIB, 0, &buffer));
  kit_fill(NULL, block, KIB, 1, 0);

  for (int i = 0; i < THREADS; ++i) CHECK_OK(pthread_create(&threads[i], NULL, churn, NULL));
  for (int i = 0; i < FORKS; ++i) {
    int status = -1;
    const pid_t child = fork();
    if (child == 0) in_the_child(block, buffer);
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
  }
  __atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
  for (int i = 0; i < THREADS; ++i) pthread_join(threads[i], NULL);

  kit_check(NULL, block, KIB, 1, 0);
  CHECK_EQUAL(kit_wrong_words(), 0);
  CHECK_OK(weir_deallocate(pool, NULL, block, KIB, 0));
  weir_buffer_destroy(buffer);
  CHECK_OK(weir_current_resource_reset(0));
  weir_any_resource_release(owner);
  return 0;
}
