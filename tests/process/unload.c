/* Closes the library while its background thread has work and another thread has used it. */
#include <pthread.h>
#include <unistd.h>
#include <weir/weir.h>

#include "weir_kit.h"

#define CALL(name) ((__typeof__(&name))dlsym(library, #name))

static void* library;
static pthread_barrier_t step;

/* A failure leaves a message in the thread's storage, which is cleaned up after the close. */
static void* fail_and_outlive_the_library(void* unused) {
  KIT_REQUIRE(CALL(weir_host_resource_create)(NULL) == WEIR_ERROR_INVALID_ARGUMENT);
  pthread_barrier_wait(&step);
  pthread_barrier_wait(&step);
  return unused;
}

int main(int argc, char** argv) {
  weir_pool_properties* properties = NULL;
  weir_any_resource *pool = NULL, *current = NULL;
  void* block = NULL;
  pthread_t thread;
  kit_init();
  KIT_REQUIRE(argc == 2 && (library = dlopen(argv[1], RTLD_NOW)) != NULL);
  KIT_REQUIRE(CALL(weir_pool_properties_create)(&properties) == WEIR_OK);
  KIT_REQUIRE(CALL(weir_pool_properties_set_release_threshold)(properties, 0) == WEIR_OK);
  KIT_REQUIRE(CALL(weir_device_pool_create)(properties, &pool) == WEIR_OK);
  CALL(weir_pool_properties_destroy)(properties);
  const weir_resource_ref ref = CALL(weir_any_resource_ref)(pool);
  KIT_REQUIRE(CALL(weir_current_resource_set)(0, ref) == WEIR_OK);
  KIT_REQUIRE(CALL(weir_allocate)(ref, NULL, 1024, 0, &block) == WEIR_OK);
  const kit_gate gate = kit_gate_close(NULL);
  KIT_REQUIRE(CALL(weir_deallocate)(ref, NULL, block, 1024, 0) == WEIR_OK);
  CALL(weir_any_resource_release)(pool);
  pthread_barrier_init(&step, NULL, 2);
  pthread_create(&thread, NULL, fail_and_outlive_the_library, NULL);
  pthread_barrier_wait(&step);

  KIT_REQUIRE(dlclose(library) == 0);
  pthread_barrier_wait(&step);
  pthread_join(thread, NULL);
  kit_gate_open(gate);
  usleep(100 * 1000);

  KIT_REQUIRE((library = dlopen(argv[1], RTLD_NOW)) != NULL);
  KIT_REQUIRE(CALL(weir_current_resource_get)(0, &current) == WEIR_OK);
  KIT_REQUIRE(CALL(weir_resource_equal)(CALL(weir_any_resource_ref)(current), ref));
  CALL(weir_any_resource_release)(current);
  return dlclose(library);
}
