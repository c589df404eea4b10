// Other devices' default streams that use a block. Their handle is null, which Weir takes for the
// default stream of the block's own device, so that one waits for them just before the free.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include <map>
#include <mutex>
#include <set>

namespace weir::torch {

class GuestDevices {
 public:
  void add(void* block, c10::DeviceIndex guest) {
    const std::lock_guard lock(mutex_);
    guests_[block].insert(guest);
    has_any_ = true;
  }

  void wait_for_those_of(void* block, c10::DeviceIndex home) {
    if (!has_any_.load(std::memory_order_relaxed)) return;
    std::unique_lock lock(mutex_);
    const auto node = guests_.extract(block);
    has_any_ = !guests_.empty();
    lock.unlock();
    if (!node) return;
    for (const c10::DeviceIndex guest : node.mapped()) {
      c10::cuda::CUDAGuard on_device(guest);
      cudaEvent_t done = nullptr;
      C10_CUDA_CHECK_WARN(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
      C10_CUDA_CHECK_WARN(cudaEventRecord(done, nullptr));
      on_device.set_index(home);
      C10_CUDA_CHECK_WARN(cudaStreamWaitEvent(nullptr, done, 0));
      C10_CUDA_CHECK_WARN(cudaEventDestroy(done));
    }
  }

 private:
  std::atomic<bool> has_any_{false};
  std::mutex mutex_;
  std::map<void*, std::set<c10::DeviceIndex>> guests_;
};

}  // namespace weir::torch
