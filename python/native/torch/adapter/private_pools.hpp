// Graphs' pools and MemPools. PyTorch's own allocator keeps them, since checkpoints and sharing
// between graphs are its logic, and takes their segments from Weir.
//
// That allocator holds its lock when it wants a segment or gives one back. A resource may need the
// GIL, whose holder may be waiting for that lock, so Weir is called only before or after.
#pragma once

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <set>
#include <thread>

#include "current_stream.hpp"
#include "figures.hpp"
#include "routes.hpp"

namespace weir::torch {

/// Those of one device.
class PrivatePools {
 public:
  PrivatePools(DeviceIndex device, caching::CUDAAllocator& pytorch, Ledger& ledger)
      : device_(device), pytorch_(pytorch), ledger_(ledger), source_(pytorch, *this) {}

  /// A pool that has no allocator of the user's gets Weir's.
  void create_or_retain(MempoolId_t pool, PoolAllocator users) {
    const std::lock_guard lock(creation_);
#if PYTORCH_MINOR >= 11
    const PoolAllocator weirs(&source_, [](void*) {});
#else
    const PoolAllocator weirs = &source_;
    // These releases refuse the setting in a pool that has an allocator. It does nothing under
    // Weir.
    caching::setAllocatorSettings("expandable_segments:False");
#endif
    pytorch_.createOrIncrefPool(device_, pool, users || exists(pool) ? users : weirs);
  }

  void begin_route(MempoolId_t pool, DeviceForwarder::Filter filter) {
    if (PYTORCH_MINOR < 13 && routes_.is_empty()) notice_finished_streams();
    create_or_retain(pool, nullptr);
    const auto release = c10::make_scope_exit([&] {
      pytorch_.releasePool(device_, pool);
      routes_.forget_ended();
    });
    pytorch_.beginAllocateToPool(device_, pool,
                                 routes_.begin(std::move(filter), CurrentStream::get(device_)));
  }

  void end_route(MempoolId_t pool) {
    pytorch_.endAllocateToPool(device_, pool);
    routes_.forget_ended();
    count();
  }

  const Routes& routes() const { return routes_; }

  /// Null unless this stream's allocations go to a private pool now.
  void* allocate(size_t bytes, cudaStream_t stream) {
    if (!routes_.leads_away(stream, ledger_.servers)) return nullptr;
    size_t wanted = 0;
    void* ptr = ask_pytorch(bytes, stream, std::nullopt, wanted);
    while (!ptr) ptr = ask_pytorch(bytes, stream, make_segment(wanted), wanted);
    return ptr;
  }

  void lend_on_failure(MempoolId_t pool, bool lends) {
    const std::lock_guard lock(mutex_);
    lends ? void(lenders_.insert(pool)) : void(lenders_.erase(pool));
  }

  /// An idle block of a MemPool(use_on_oom=True), or null.
  void* borrow(size_t bytes, cudaStream_t stream) {
    std::unique_lock lock(mutex_);
    const std::set<MempoolId_t> lenders = lenders_;
    lock.unlock();
    for (const MempoolId_t& pool : lenders) {
      if (!has_idle_block(pool, bytes, stream)) continue;
      const auto thread = std::this_thread::get_id();
      pytorch_.beginAllocateToPool(
          device_, pool, [=](cudaStream_t) { return std::this_thread::get_id() == thread; });
      const auto end = c10::make_scope_exit([&] {
        pytorch_.endAllocateToPool(device_, pool);
        pytorch_.releasePool(device_, pool);
      });
      size_t wanted = 0;
      if (void* ptr = ask_pytorch(bytes, stream, std::nullopt, wanted)) return ptr;
    }
    return nullptr;
  }

  /// Frees the segments that PyTorch has given back, and says whether there were any. As cudaFree
  /// does, it waits for the device, so it does nothing while a capture may be open.
  bool free_returned() {
    if (routes_.may_be_capturing()) return false;
    std::unique_lock lock(mutex_);
    const std::vector<Block> returned = std::exchange(returned_, {});
    lock.unlock();
    if (returned.empty()) return false;
    const c10::cuda::CUDAGuard on_device(device_);
    C10_CUDA_CHECK_WARN(cudaDeviceSynchronize());
    return true;
  }

  /// After any call that can change the figures of PyTorch's allocator.
  void count() { ledger_.add_counts_of_pytorch(counts_of(pytorch_.getDeviceStats(device_))); }

 private:
  /// It passes through PyTorch's allocator, which has changed nothing by then.
  struct SegmentWanted {
    size_t bytes;
  };

  /// What PyTorch's allocator calls, under its lock.
  class Source final : public DeviceForwarder {
   public:
    Source(caching::CUDAAllocator& pytorch, PrivatePools& pools)
        : DeviceForwarder(pytorch), pools_(pools) {}

    void* raw_alloc(size_t bytes) override {
      if (!offer_) return lend(pools_.make_segment(bytes));
      if (!*offer_ || (*offer_)->bytes() != bytes) throw SegmentWanted{bytes};
      return lend(*std::exchange(*offer_, std::nullopt));
    }

    void* raw_alloc_with_stream(size_t bytes, cudaStream_t) override { return raw_alloc(bytes); }

    void raw_delete(void* segment) override {
      Block block = pools_.ledger_.take_back(segment);
      const std::lock_guard lock(pools_.mutex_);
      pools_.returned_.push_back(std::move(block));
    }

   private:
    void* lend(Block segment) {
      void* const ptr = segment.ptr();
      pools_.ledger_.lend(std::move(segment));
      return ptr;
    }

    PrivatePools& pools_;
  };

  /// Null if it needs a segment of `wanted` bytes, and `segment` is not that.
  void* ask_pytorch(size_t bytes, cudaStream_t stream, std::optional<Block> segment,
                    size_t& wanted) {
    auto* const outer = std::exchange(offer_, &segment);
    const auto end = c10::make_scope_exit([&] {
      offer_ = outer;
      count();
    });
    try {
      return pytorch_.raw_alloc_with_stream(bytes, stream);
    } catch (const SegmentWanted& segment) {
      wanted = segment.bytes;
      return nullptr;
    }
  }

  /// Like cudaMalloc's memory, it is usable on any stream, and PyTorch knows when graphs are done
  /// with it.
  Block make_segment(size_t bytes) {
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    Block segment(ledger_.servers.current(), bytes, 2 << 20, {});
    // Listing the pool's new pages can wait for other threads, so it too comes before PyTorch's
    // lock.
    ledger_.counts();
    return segment;
  }

  /// Before 2.13, a block that was freed after record_stream becomes idle only in an allocation
  /// outside every route, and PyTorch's allocator is given none but this.
  void notice_finished_streams() {
    const DeviceStats stats = pytorch_.getDeviceStats(device_);
    if (stats.active[0].current == stats.allocation[0].current) return;
    const c10::cuda::CUDAGuard on_device(device_);
    ledger_.overlook_block_of_pytorch(1);
    pytorch_.raw_delete(pytorch_.raw_alloc_with_stream(1, nullptr));
    count();
  }

  /// PyTorch has no call for this that does not throw.
  bool exists(MempoolId_t pool) const {
    try {
      pytorch_.getPoolUseCount(device_, pool);
      return true;
    } catch (const c10::Error&) {
      return false;
    }
  }

  bool has_idle_block(MempoolId_t pool, size_t bytes, cudaStream_t stream) const {
    if (!exists(pool) || pytorch_.getPoolUseCount(device_, pool) == 0) return false;
    for (const auto& segment : pytorch_.snapshot(pool).segments) {
      if (segment.stream != stream || segment.is_large != (rounded(bytes) > 1 << 20)) continue;
      for (const auto& block : segment.blocks) {
        if (!block.active && block.size >= bytes) return true;
      }
    }
    return false;
  }

  /// Set while this thread is in `ask_pytorch`.
  static inline thread_local std::optional<Block>* offer_ = nullptr;

  const DeviceIndex device_;
  caching::CUDAAllocator& pytorch_;
  Ledger& ledger_;
  Source source_;
  Routes routes_;

  /// It is taken before PyTorch's lock, and `mutex_` after.
  std::mutex creation_;
  std::mutex mutex_;
  std::set<MempoolId_t> lenders_;
  std::vector<Block> returned_;
};

}  // namespace weir::torch
