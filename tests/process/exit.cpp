// Returns from main with live pools, buffers and pending work, and frees from static
// destructors, exit handlers and exiting threads. Races at exit are rare, so it does so many times.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <initializer_list>
#include <thread>

#include "check.h"
#include "weir_kit.h"

namespace {

const auto per_thread = reinterpret_cast<weir_stream>(2);

// Owns the current resource, a block and a buffer, and gives them up in its destructor.
struct Holder {
  weir_any_resource* resource = nullptr;
  weir_buffer* buffer = nullptr;
  void* block = nullptr;

  void fill() {
    CHECK_OK(weir_current_resource_get(0, &resource));
    CHECK_OK(weir_buffer_create(weir_any_resource_ref(resource), per_thread, MIB, 0, &buffer));
    CHECK_OK(weir_allocate(weir_any_resource_ref(resource), per_thread, KIB, 0, &block));
  }

  void empty() {
    if (resource == nullptr) return;
    CHECK_OK(weir_deallocate(weir_any_resource_ref(resource), per_thread, block, KIB, 0));
    weir_buffer_destroy(buffer);
    weir_any_resource_release(resource);
    resource = nullptr;
  }

  ~Holder() { empty(); }
};

// Constructed before CUDA starts, so destroyed after it has ended.
Holder early, for_handler;

void after_the_driver() {
  void* block = nullptr;
  CHECK_EQUAL(weir_allocate(weir_any_resource_ref(for_handler.resource), nullptr, KIB, 0, &block),
              WEIR_ERROR_INVALID_STATE);
  CHECK_MESSAGE_HAS("exiting");
  for_handler.empty();
}

void free_as_a_thread_exits() {
  pthread_key_t key;
  CHECK_OK(pthread_key_create(&key, [](void* holder) { delete static_cast<Holder*>(holder); }));
  std::thread([key] {
    thread_local Holder local;
    auto* keyed = new Holder;
    local.fill();
    keyed->fill();
    pthread_setspecific(key, keyed);
  }).join();
}

size_t live_bytes(const Holder& holder) {
  weir_pool_statistics now{};
  now.struct_size = sizeof now;
  CHECK_OK(weir_pool_get_statistics(weir_any_resource_ref(holder.resource), &now));
  return now.live_bytes;
}

void leave_everything_behind() {
  atexit(after_the_driver);
  kit_init();
  weir_pool_properties* properties = nullptr;
  weir_any_resource* pool = nullptr;
  CHECK_OK(weir_pool_properties_create(&properties));
  // The threshold keeps Weir's background thread at work.
  CHECK_OK(weir_pool_properties_set_release_threshold(properties, 0));
  CHECK_OK(weir_device_pool_create(properties, &pool));
  CHECK_OK(weir_current_resource_set(0, weir_any_resource_ref(pool)));
  weir_any_resource_release(pool);
  weir_pool_properties_destroy(properties);

  static Holder late;
  thread_local Holder local;
  for (Holder* holder : {&early, &for_handler, &late, &local}) holder->fill();
  const size_t before = live_bytes(early);
  free_as_a_thread_exits();
  CHECK_EQUAL(live_bytes(early), before);

  void* busy = nullptr;
  CHECK_OK(weir_allocate(weir_any_resource_ref(early.resource), nullptr, 16 * MIB, 0, &busy));
  kit_fill(nullptr, busy, KIB, 1, 2);
  CHECK_OK(weir_deallocate(weir_any_resource_ref(early.resource), nullptr, busy, 16 * MIB, 0));
}

}  // namespace

int main() {
  if (kit_symbol("cuInit") == nullptr) skip("there is no CUDA driver");
  for (int run = 0, runs = kit_is_simulated() ? 40 : 8; run < runs; ++run) {
    const pid_t child = fork();
    if (child == 0) {
      leave_everything_behind();
      usleep(run * 100);
      return 0;
    }
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
  }
}
