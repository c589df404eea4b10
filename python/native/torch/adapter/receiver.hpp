// Tensors that cross between processes.
#pragma once

#include <c10/cuda/CUDAFunctions.h>

#include <cstring>

#include "../ledger.hpp"
#include "forwarders.hpp"

namespace weir::torch {

/// Opens Weir's handles and leaves all else to another allocator. Alone, it serves a process that
/// has not installed Weir, and can be put in place at any time.
class Receiver : public DeviceForwarder {
 public:
  using DeviceForwarder::DeviceForwarder;

  std::shared_ptr<void> getIpcDevPtr(std::string text) override {
    weir_share_handle handle;
    if (text.size() != kMark.size() + sizeof handle || text.compare(0, kMark.size(), kMark) != 0) {
      return next.getIpcDevPtr(std::move(text));
    }
    std::memcpy(&handle, text.data() + kMark.size(), sizeof handle);
    void* ptr = nullptr;
    check(weir_shared_open(c10::cuda::current_device(), &handle, &ptr));
    const std::lock_guard lock(mutex_);
    open_.emplace(ptr, handle.bytes);
    return {ptr, [this](void* opened) { close(opened); }};
  }

  /// What is open here is mapped for one device only.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                          cudaStream_t stream, bool are_peers) override {
    if (to_device != from_device && (is_open(to) || is_open(from))) {
      return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
    }
    return next.memcpyAsync(to, to_device, from, from_device, bytes, stream, are_peers);
  }

 protected:
  /// `ptr` lies in `block`, all of which is shared.
  static caching::ShareableHandle share(const Listing& block, void* ptr) {
    weir_share_handle handle{};
    handle.struct_size = sizeof handle;
    char* const start = reinterpret_cast<char*>(block.range.start);
    check(weir_pool_share(block.server->ref(), start, block.range.bytes(), &handle));
    return {static_cast<char*>(ptr) - start,
            std::string(kMark).append(reinterpret_cast<char*>(&handle), sizeof handle)};
  }

 private:
  /// PyTorch's own allocator reads the first byte as a later version than its own, and refuses it.
  static constexpr std::string_view kMark = "weir";

  /// A close is refused during a capture, and is then tried again with the next.
  void close(void* ptr) {
    std::unique_lock lock(mutex_);
    open_.erase(ptr);
    std::vector<void*> due = std::exchange(refused_, {});
    lock.unlock();
    due.push_back(ptr);
    const auto closes = [](void* opened) { return weir_shared_close(opened) == WEIR_OK; };
    due.erase(std::remove_if(due.begin(), due.end(), closes), due.end());
    lock.lock();
    refused_.insert(refused_.end(), due.begin(), due.end());
  }

  bool is_open(const void* inside) {
    const std::lock_guard lock(mutex_);
    auto after = open_.upper_bound(inside);
    if (after == open_.begin()) return false;
    --after;
    return inside < static_cast<const char*>(after->first) + after->second;
  }

  std::mutex mutex_;
  std::map<const void*, size_t> open_;
  std::vector<void*> refused_;
};

}  // namespace weir::torch
