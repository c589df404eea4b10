// One device's allocations: where a request goes, and what happens when it does not fit.
#pragma once

#include <c10/core/impl/GPUTrace.h>

#include "guest_devices.hpp"
#include "private_pools.hpp"

namespace weir::torch {

class Device {
 public:
  Device(int index, caching::CUDAAllocator& pytorch, History& history)
      : index(index),
        ledger(index, &history),
        pools(index, pytorch, ledger),
        pytorch_(pytorch),
        history_(history) {}

  const DeviceIndex index;
  Ledger ledger;
  PrivatePools pools;

  /// `make_room` frees what PyTorch's allocator no longer needs, and says whether there was any.
  template <class MakeRoom>
  void* allocate(size_t bytes, Stream stream, MakeRoom make_room) {
    for (bool is_retry = false;; is_retry = true) {
      try {
        if (void* ptr = pools.allocate(bytes, stream.handle)) return ptr;
        return allocate_from_weir(bytes, stream);
      } catch (const Failure& failure) {
        TORCH_CHECK(failure.is_out_of_memory(), failure.what());
        void* const borrowed =
            pools.routes().is_empty() ? pools.borrow(bytes, stream.handle) : nullptr;
        if (borrowed) return borrowed;
        if (is_retry || !make_room()) fail(bytes, stream, failure);
      } catch (const c10::OutOfMemoryError&) {
        // A MemPool's own allocator has found the card full, perhaps of Weir's idle memory.
        if (is_retry || pools.routes().may_be_capturing()) throw;
        make_room();
        trim();
      }
      ledger.update_counts([](Counts& counts) { ++counts.retries; });
    }
  }

  /// Programs count on empty_cache() waiting for every stream before it unmaps, as cudaFree does.
  /// As in PyTorch, the cache stays while a capture may be open.
  void trim() {
    const auto tallies = ledger.counts().tallies;
    const bool has_idle = tallies[Counts::reserved_bytes][Counts::all].current >
                          tallies[Counts::bytes][Counts::all].current;
    if (pools.routes().may_be_capturing()) return;
    if (has_idle) {
      const c10::cuda::CUDAGuard on_device(index);
      C10_CUDA_CHECK(cudaDeviceSynchronize());
    }
    ledger.servers.trim();
    ledger.counts();
  }

  /// This and `free` give false if the block is not one of Weir's on this device.
  bool record_stream(void* ptr, CUDAStream stream) {
    if (!ledger.record_stream(ptr, stream.stream())) return false;
    if (!stream.stream() && stream.device_index() != index) guests_.add(ptr, stream.device_index());
    return true;
  }

  bool free(void* ptr, const Context& context) {
    guests_.wait_for_those_of(ptr, index);
    const size_t bytes = ledger.free(ptr, context, likely_user());
    if (bytes == 0) return false;
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(ptr));
    }
    tell_profiler(ptr, -static_cast<int64_t>(rounded(bytes)));
    return true;
  }

  /// PYTORCH_ALLOC_CONF can hold a fraction. It is applied at first use, when there is a pool.
  Servers& servers() {
    if (!is_configured_.load(std::memory_order_acquire)) {
      if (const double fraction = pytorch_.getMemoryFraction(index); fraction < 1) {
        ledger.servers.set_fraction(fraction);
      }
      is_configured_ = true;
    }
    return ledger.servers;
  }

  /// The largest request that is likely to succeed.
  size_t room() {
    size_t free = 0, total = 0;
    check(weir_device_get_memory(index, &free, &total));
    const auto pool = servers().current()->statistics();
    if (!pool) return free;
    const size_t used = std::min(pool->live_bytes + pool->pending_bytes, pool->max_size);
    return std::min(free + pool->cached_bytes, pool->max_size - used);
  }

  DeviceStats statistics() {
    const DeviceStats of_pytorch = pytorch_.getDeviceStats(index);
    ledger.add_counts_of_pytorch(counts_of(of_pytorch));
    const Counts counts = ledger.counts();
    const std::lock_guard lock(mutex_);
    return combined(of_pytorch, at_reset_, counts);
  }

  void reset_peaks() {
    pytorch_.resetPeakStats(index);
    ledger.update_counts([](Counts& counts) { counts.reset_peaks(); });
  }

  /// The totals of PyTorch's allocator go on rising, as the ledger needs them to.
  void reset_totals() {
    const DeviceStats of_pytorch = pytorch_.getDeviceStats(index);
    ledger.update_counts([](Counts& counts) { counts.reset_totals(); });
    const std::lock_guard lock(mutex_);
    at_reset_ = of_pytorch;
  }

  void attach(caching::OutOfMemoryObserver observer) {
    const std::lock_guard lock(mutex_);
    observers_.push_back(std::move(observer));
  }

 private:
  /// A capturing stream would keep the block for its graph's whole life.
  Stream likely_user() const {
    const Stream current = CurrentStream::at_free(index);
    const bool is_unsure = current.handle && !pools.routes().is_empty();
    return is_unsure && (current.life != Stream::lasting || is_capturing(current.handle)) ? Stream{}
                                                                                          : current;
  }

  void* allocate_from_weir(size_t bytes, Stream stream) {
    void* ptr = ledger.allocate(bytes, kAlignment, stream, history_.gather(RecordContext::STATE));
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(ptr));
    }
    tell_profiler(ptr, rounded(bytes));
    return ptr;
  }

  void tell_profiler(void* ptr, int64_t change) {
    if (!c10::memoryProfilingEnabled()) return;
    const auto tallies = ledger.counts().tallies;
    c10::reportMemoryUsageToProfiler(ptr, change, tallies[Counts::bytes][Counts::all].current,
                                     tallies[Counts::reserved_bytes][Counts::all].current,
                                     {c10::kCUDA, index});
  }

  [[noreturn]] void fail(size_t bytes, Stream stream, const Failure& failure) {
    size_t free = 0, total = 0;
    weir_device_get_memory(index, &free, &total);
    const auto tallies = ledger.update_counts([](Counts& counts) { ++counts.failures; }).tallies;
    // This entry has the card's free bytes where others have an address.
    history_.add(history_.entry(TraceEntry::OOM, index, {free, free + rounded(bytes)},
                                stream.handle, history_.gather(RecordContext::ALLOC)));
    c10::reportOutOfMemoryToProfiler(rounded(bytes), tallies[Counts::bytes][Counts::all].current,
                                     tallies[Counts::reserved_bytes][Counts::all].current,
                                     {c10::kCUDA, index});
    std::unique_lock lock(mutex_);
    const auto observers = observers_;
    lock.unlock();
    const auto pool = servers().current()->statistics();
    for (const auto& observer : observers) {
      observer(index, rounded(bytes), pool ? std::min(pool->max_size, total) : total, free);
    }
    // Programs that look for a smaller batch size match on these first words.
    C10_THROW_ERROR(
        OutOfMemoryError,
        c10::str("CUDA out of memory. ", failure.what(), ". Tried to allocate ",
                 c10::CachingAllocator::format_size(bytes), " on GPU ", int{index}, "."));
  }

  caching::CUDAAllocator& pytorch_;
  History& history_;
  GuestDevices guests_;
  std::atomic<bool> is_configured_{false};

  std::mutex mutex_;
  DeviceStats at_reset_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace weir::torch
