// Allocators that pass every virtual method on to another. A method that PyTorch adds with a
// default body would silently do nothing, so `scripts/torch-versions` checks that none is missing
// here. PYTORCH_MINOR is the second number of PyTorch's version.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>

namespace weir::torch {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::cuda::CUDAStream;

using MempoolId_t = decltype(caching::SegmentInfo::owner_private_pool_id);

#if PYTORCH_MINOR >= 11
using PoolAllocator = std::shared_ptr<caching::CUDAAllocator>;
#else
using PoolAllocator = caching::CUDAAllocator*;
#endif

#define PASS(Result, name, parameters, ...) \
  Result name parameters override { return next.name(__VA_ARGS__); }

template <class Base>
class Forwarder : public Base {
 public:
  explicit Forwarder(Base& next) : next(next) {}

  PASS(c10::DataPtr, allocate, (size_t bytes), bytes)
  PASS(bool, is_simple_data_ptr, (const c10::DataPtr& data) const, data)
  PASS(c10::DeleterFnPtr, raw_deleter, () const, )
  PASS(void, copy_data, (void* to, const void* from, size_t bytes) const, to, from, bytes)
#if PYTORCH_MINOR >= 16
  PASS(std::optional<c10::AllocationStreamInfo>, allocation_stream_info, (const void* ptr) const,
       ptr)
#endif

 protected:
  Base& next;
};

class DeviceForwarder : public Forwarder<caching::CUDAAllocator> {
 public:
  using Forwarder::Forwarder;
  using Filter = std::function<bool(cudaStream_t)>;
  using Annotation = std::vector<std::pair<std::string, std::string>>;
  using State = std::shared_ptr<caching::AllocatorState>;

  PASS(void, init, (int devices), devices)
  PASS(bool, initialized, (), )
  PASS(std::string, name, (), )
  PASS(void, enable, (bool on), on)
  PASS(bool, isEnabled, () const, )

  PASS(void*, raw_alloc, (size_t bytes), bytes)
  PASS(void*, raw_alloc_with_stream, (size_t bytes, cudaStream_t stream), bytes, stream)
  PASS(void, raw_delete, (void* ptr), ptr)
  PASS(void, recordStream, (const c10::DataPtr& data, CUDAStream stream), data, stream)
  PASS(void*, getBaseAllocation, (void* ptr, size_t* bytes), ptr, bytes)
  PASS(void, emptyCache, (MempoolId_t pool), pool)
  PASS(void, cacheInfo, (DeviceIndex device, size_t* largest), device, largest)
  PASS(double, getMemoryFraction, (DeviceIndex device), device)
  PASS(void, setMemoryFraction, (double fraction, DeviceIndex device), fraction, device)

  PASS(caching::DeviceStats, getDeviceStats, (DeviceIndex device), device)
  PASS(void, resetAccumulatedStats, (DeviceIndex device), device)
  PASS(void, resetPeakStats, (DeviceIndex device), device)
  PASS(bool, isHistoryEnabled, (), )
  PASS(void, recordAnnotation, (const Annotation& annotation), annotation)
  PASS(void, pushCompileContext, (std::string & text), text)
  PASS(void, popCompileContext, (), )
  PASS(void, attachOutOfMemoryObserver, (caching::OutOfMemoryObserver observer), observer)
  PASS(void, attachAllocatorTraceTracker, (caching::AllocatorTraceTracker tracker), tracker)

  PASS(void, beginAllocateToPool, (DeviceIndex device, MempoolId_t pool, Filter filter), device,
       pool, filter)
  PASS(void, endAllocateToPool, (DeviceIndex device, MempoolId_t pool), device, pool)
  PASS(void, releasePool, (DeviceIndex device, MempoolId_t pool), device, pool)
  PASS(int, getPoolUseCount, (DeviceIndex device, MempoolId_t pool), device, pool)
  PASS(void, createOrIncrefPool, (DeviceIndex device, MempoolId_t pool, PoolAllocator source),
       device, pool, source)
  PASS(bool, checkPoolLiveAllocations,
       (DeviceIndex device, MempoolId_t pool, const std::unordered_set<void*>& live), device, pool,
       live)
  PASS(State, getCheckpointState, (DeviceIndex device, MempoolId_t pool), device, pool)
  PASS(caching::CheckpointDelta, setCheckpointPoolState, (DeviceIndex device, State state), device,
       state)

  PASS(caching::ShareableHandle, shareIpcHandle, (void* ptr), ptr)
  PASS(std::shared_ptr<void>, getIpcDevPtr, (std::string handle), handle)
  PASS(void, enablePeerAccess, (DeviceIndex device, DeviceIndex reached), device, reached)
  PASS(cudaError_t, memcpyAsync,
       (void* to, int to_device, const void* from, int from_device, size_t bytes,
        cudaStream_t stream, bool are_peers),
       to, to_device, from, from_device, bytes, stream, are_peers)

#if PYTORCH_MINOR >= 9
  void recordStream(const c10::DataPtr& data, c10::Stream stream) final {
    recordStream(data, CUDAStream(stream));
  }
#endif

#if PYTORCH_MINOR >= 10
  using FreeAndTotal = std::pair<size_t, size_t>;
  PASS(FreeAndTotal, getMemoryInfo, (DeviceIndex device), device)
  PASS(std::vector<caching::StreamSegmentSize>, getExpandableSegmentSizes, (DeviceIndex device),
       device)
  PASS(void, setNoSplit, (DeviceIndex device, MempoolId_t pool), device, pool)
  PASS(void, setUserMetadata, (const std::string& text), text)
  PASS(std::string, getUserMetadata, (), )
#endif

#if PYTORCH_MINOR >= 11
  PASS(caching::SnapshotInfo, snapshot, (MempoolId_t pool, bool with_traces), pool, with_traces)
  PASS(void, setUseOnOOM, (DeviceIndex device, MempoolId_t pool, bool on), device, pool, on)
  PASS(void, recordHistory,
       (bool on, caching::CreateContextFn gather, size_t most, caching::RecordContext when,
        bool clear, const std::vector<std::string>& skipped),
       on, gather, most, when, clear, skipped)
#else
  PASS(caching::SnapshotInfo, snapshot, (MempoolId_t pool), pool)
  PASS(void, setUseOnOOM, (DeviceIndex device, MempoolId_t pool), device, pool)
  PASS(void, recordHistory,
       (bool on, caching::CreateContextFn gather, size_t most, caching::RecordContext when,
        bool clear),
       on, gather, most, when, clear)
#endif

#if PYTORCH_MINOR >= 12
  PASS(std::shared_ptr<c10::GatheredContext>, getContextForPointer, (const void* ptr), ptr)
  PASS(void, attachOomRejectionObserver, (caching::OomRejectionObserver observer), observer)
#endif

#if PYTORCH_MINOR >= 13
  PASS(void, markCaptureBegin, (DeviceIndex device), device)
  PASS(void, markCaptureEnd, (DeviceIndex device), device)
  PASS(c10::DataPtr, allocateWithAddress, (size_t bytes, void* address), bytes, address)
#endif

#if PYTORCH_MINOR >= 14
  PASS(bool, supportsUserMetadata, (), )
  PASS(void, annotateMemory, (const void* ptr, const std::string& text), ptr, text)
#endif

#if PYTORCH_MINOR >= 16
  using Spans = std::vector<std::pair<size_t, size_t>>;
  PASS(bool, isCaptureContext, (DeviceIndex device), device)
  PASS(void, restoreExpandableSegment,
       (DeviceIndex device, cudaStream_t stream, MempoolId_t pool, bool is_small, size_t address,
        size_t reserved, size_t page, caching::Expandable_Segments_Handle_Type type,
        const Spans& mapped),
       device, stream, pool, is_small, address, reserved, page, type, mapped)
#endif
};

class HostForwarder : public Forwarder<at::HostAllocator> {
 public:
  using Forwarder::Forwarder;

  PASS(bool, record_event, (void* ptr, void* context, c10::Stream stream), ptr, context, stream)
  PASS(void, empty_cache, (), )
  PASS(at::HostStats, get_stats, (), )
  PASS(void, reset_accumulated_stats, (), )
  PASS(void, reset_peak_stats, (), )

#if PYTORCH_MINOR >= 11
  using Filter = std::function<bool(c10::Stream)>;
  PASS(void, begin_allocate_to_pool, (MempoolId_t pool, Filter filter), pool, filter)
  PASS(void, end_allocate_to_pool, (MempoolId_t pool), pool)
  PASS(void, release_pool, (MempoolId_t pool), pool)
#endif

#if PYTORCH_MINOR >= 14
  PASS(void, record_history,
       (bool on, caching::CreateContextFn gather, size_t most, caching::RecordContext when,
        bool clear),
       on, gather, most, when, clear)
  PASS(bool, is_history_enabled, () const, )
  PASS(std::vector<c10::CachingDeviceAllocator::HostSegmentInfo>, get_segments, (), )
  PASS(std::vector<caching::TraceEntry>, get_traces, (), )
  PASS(void, record_external_register, (void* ptr, size_t bytes), ptr, bytes)
  PASS(void, record_external_unregister, (void* ptr), ptr)
#endif

#if PYTORCH_MINOR >= 16
  PASS(void, create_pool, (MempoolId_t pool), pool)
  PASS(void, begin_allocate_current_thread_to_pool, (MempoolId_t pool), pool)
  PASS(void, end_allocate_current_thread_to_pool, (MempoolId_t pool), pool)
  PASS(int, get_pool_use_count, (MempoolId_t pool), pool)
  PASS(bool, retain_pool, (MempoolId_t pool), pool)
  PASS(bool, is_host_mem_pool, (MempoolId_t pool), pool)
#endif
};

#undef PASS

}  // namespace weir::torch
