// The functions behind PyTorch's pluggable allocator. Each device is served by its current
// resource, which is kept for as long as it has blocks out. No lock is held around a call to
// Weir, since a resource may call into Python.
#include <weir/weir.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <mutex>
#include <set>
#include <stdexcept>
#include <vector>

#include "torch_error.hpp"

#define HOOK extern "C" __attribute__((visibility("default")))

namespace {

struct Release {
  void operator()(weir_any_resource* resource) const { weir_any_resource_release(resource); }
};
using Owner = std::unique_ptr<weir_any_resource, Release>;

// Several of PyTorch's kernels and the libraries under it count on its own allocator's alignment.
constexpr size_t kAlignment = 512;

weir_resource_ref borrow(const Owner& owner) { return weir_any_resource_ref(owner.get()); }

// A resource that has blocks out. One on each device may be called directly. Any other is called
// through a tracking adaptor, because resources cannot tell their blocks apart: one may lie over
// another.
struct Server {
  int device;
  Owner resource;
  Owner tracker;
  size_t blocks = 1;  // under the state's mutex

  weir_resource_ref ref() const { return borrow(tracker ? tracker : resource); }
};
using Held = std::shared_ptr<Server>;

struct State {
  std::mutex mutex;
  std::vector<Held> servers;
  std::set<int> devices;
};

// Never destroyed: PyTorch frees tensors from static destructors.
State& state = *new State;

void check(weir_status status) {
  if (status == WEIR_OK) return;
  const std::string cause = weir_last_error_message();
  // Programs that look for a smaller batch size match on these first words.
  if (status == WEIR_ERROR_OUT_OF_MEMORY) {
    throw_torch_out_of_memory("CUDA out of memory. Weir: " + cause);
  }
  throw std::runtime_error("Weir: " + cause);
}

Owner own(weir_status (*get)(int, weir_any_resource**), int device) {
  weir_any_resource* resource = nullptr;
  check(get(device, &resource));
  return Owner(resource);
}

bool is_pool(const Owner& resource) {
  weir_backing backing;
  return weir_pool_get_backing(borrow(resource), &backing) == WEIR_OK;
}

std::set<int> devices_in_use() {
  std::lock_guard lock(state.mutex);
  return state.devices;
}

weir_status find_start(weir_resource_ref resource, const void* ptr) {
  void* start = nullptr;
  size_t bytes = 0;
  const weir_status status = weir_find_block(resource, ptr, &start, &bytes);
  return status == WEIR_OK && start != ptr ? WEIR_ERROR_INVALID_ARGUMENT : status;
}

// False if it is to be called directly and its device already has such a server.
bool enlist(const Held& server) {
  const auto rival = [&](const Held& other) {
    return !server->tracker && !other->tracker && other->device == server->device;
  };
  std::lock_guard lock(state.mutex);
  if (std::any_of(state.servers.begin(), state.servers.end(), rival)) return false;
  state.devices.insert(server->device);
  state.servers.push_back(server);
  return true;
}

// The server of the device's current resource, with one more block counted.
Held count_in(int device) {
  Owner current = own(weir_current_resource_prepare, device);
  const weir_resource_ref ref = borrow(current);
  {
    std::lock_guard lock(state.mutex);
    for (const Held& server : state.servers) {
      const weir_resource_ref known = borrow(server->resource);
      if (server->device == device && known.object == ref.object && known.vtable == ref.vtable) {
        ++server->blocks;
        return server;
      }
    }
  }
  Held server(new Server{device, std::move(current), nullptr});
  if (find_start(ref, nullptr) == WEIR_ERROR_UNSUPPORTED || !enlist(server)) {
    weir_any_resource* tracker = nullptr;
    check(weir_tracking_adaptor_create(ref, false, &tracker));
    server->tracker.reset(tracker);
    enlist(server);
  }
  return server;
}

// The caller's `server` outlives the lock, so no resource is released under it.
void count_out(const Held& server) {
  std::lock_guard lock(state.mutex);
  if (--server->blocks > 0) return;
  state.servers.erase(std::find(state.servers.begin(), state.servers.end(), server));
}

// The tracking adaptor that has the block, or else the directly called resource that `is_it`.
template <class Test>
Held server_of(void* ptr, Test is_it) {
  std::unique_lock lock(state.mutex);
  const std::vector<Held> servers = state.servers;
  lock.unlock();
  for (const Held& server : servers) {
    if (server->tracker && find_start(server->ref(), ptr) == WEIR_OK) return server;
  }
  for (const Held& server : servers) {
    if (!server->tracker && is_it(*server)) return server;
  }
  return nullptr;
}

}  // namespace

HOOK void* weir_torch_allocate(size_t bytes, int device, weir_stream stream) {
  if (bytes == 0) return nullptr;
  const Held server = count_in(device);
  void* ptr = nullptr;
  try {
    check(weir_allocate(server->ref(), stream, bytes, kAlignment, &ptr));
  } catch (...) {
    count_out(server);
    throw;
  }
  return ptr;
}

HOOK void weir_torch_free(void* ptr, size_t bytes, int device, weir_stream stream) noexcept {
  if (!ptr) return;
  const Held server = server_of(ptr, [&](const Server& it) { return it.device == device; });
  if (!server) return;
  if (weir_deallocate(server->ref(), stream, ptr, bytes, kAlignment) == WEIR_OK) {
    count_out(server);
  } else {
    std::fprintf(stderr, "weir: a tensor could not be freed: %s\n", weir_last_error_message());
  }
}

// As with PyTorch's own allocator, memory from another resource is left to its owner.
HOOK void weir_torch_record_stream(void* ptr, weir_stream stream) {
  const auto has_it = [&](const Server& it) { return find_start(it.ref(), ptr) == WEIR_OK; };
  if (const Held server = server_of(ptr, has_it)) {
    check(weir_record_stream(server->ref(), stream, ptr));
  }
}

HOOK void weir_torch_empty_cache() {
  for (int device : devices_in_use()) {
    const Owner resource = own(weir_current_resource_get, device);
    size_t released = 0;
    if (is_pool(resource)) check(weir_pool_trim(borrow(resource), 0, &released));
  }
}

HOOK void weir_torch_set_memory_fraction(double fraction, int device) {
  size_t free = 0, total = 0;
  check(weir_device_get_memory(device, &free, &total));
  // A pool's limit cannot be 0.
  const size_t limit = std::max<size_t>(fraction * total, 1);
  check(weir_pool_set_max_size(borrow(own(weir_current_resource_prepare, device)), limit));
}
