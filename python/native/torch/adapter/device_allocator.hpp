// Weir as PyTorch's CUDA allocator. What is not overridden here is left to PyTorch's own.
#pragma once

#include <c10/util/env.h>

#include "../per_device.hpp"
#include "device.hpp"
#include "receiver.hpp"

namespace weir::torch {

/// There is one, and it is never destroyed.
class DeviceAllocator final : public Receiver {
 public:
  explicit DeviceAllocator(caching::CUDAAllocator& pytorch)
      : Receiver(pytorch), deleter_of_pytorch_(pytorch.raw_deleter()) {
    instance_ = this;
  }

  std::string name() override { return "weir"; }

  void init(int devices) override {
    const bool is_first = !next.initialized();
    next.init(devices);
    count_ = devices;
    if (is_first)
      next.attachAllocatorTraceTracker([this](const TraceEntry& entry) { hear(entry); });
  }

  /// Without caching, PyTorch calls cudaMalloc for each tensor, as a debugger needs.
  void enable(bool on) override {
    next.enable(on);
    is_enabled_ = on;
  }

  // Blocks.

  c10::DataPtr allocate(size_t bytes) override {
    if (!is_caching()) return next.allocate(bytes);
    const DeviceIndex index = c10::cuda::current_device();
    void* ptr = serve(bytes, index, CurrentStream::get(index));
    return {ptr, ptr, deleter, {c10::kCUDA, index}};
  }

  void* raw_alloc(size_t bytes) override { return allocate(bytes).release_context(); }

  void* raw_alloc_with_stream(size_t bytes, cudaStream_t handle) override {
    if (!is_caching()) return next.raw_alloc_with_stream(bytes, handle);
    const DeviceIndex index = c10::cuda::current_device();
    const Stream current = CurrentStream::get(index);
    return serve(bytes, index, current.handle == handle ? current : Stream::with_id(handle, 0));
  }

  void raw_delete(void* ptr) override {
    if (!ptr || free_in_weir(ptr)) return;
    next.raw_delete(ptr);
    count_private_pools();
  }

  /// Cudagraph trees swap a block's deleter, so every block has this one.
  c10::DeleterFnPtr raw_deleter() const override {
    return is_caching() ? deleter : next.raw_deleter();
  }

  void recordStream(const c10::DataPtr& data, CUDAStream stream) override {
    void* const ptr = data.get();
    if (!ptr || data.get_deleter() != deleter) return;
    if (device(data.device().index()).record_stream(ptr, stream)) return;
    // With no context, it frees nothing.
    next.recordStream({ptr, nullptr, deleter_of_pytorch_, data.device()}, stream);
  }

  void* getBaseAllocation(void* ptr, size_t* bytes) override {
    const auto block = find(ptr);
    if (!block) return next.getBaseAllocation(ptr, bytes);
    if (bytes) *bytes = block->range.bytes();
    return ptr;
  }

#if PYTORCH_MINOR >= 16
  std::optional<c10::AllocationStreamInfo> allocation_stream_info(const void* ptr) const override {
    std::optional<Listing> block;
    const Device* owner = owner_of(ptr, block);
    if (!owner) return next.allocation_stream_info(ptr);
    return {{ c10::cuda::getStreamFromExternal(block->stream.handle, owner->index), 0, false }};
  }
#endif

  // Limits.

  void emptyCache(MempoolId_t pool) override {
    release_private_pools(pool);
    if (pool == MempoolId_t{}) devices_.for_each([](Device& it) { it.trim(); });
  }

  void cacheInfo(DeviceIndex index, size_t* largest) override { *largest = device(index).room(); }

  double getMemoryFraction(DeviceIndex index) override {
    return device(index).servers().fraction();
  }

  void setMemoryFraction(double fraction, DeviceIndex index) override {
    Servers& servers = device(index).servers();
    next.setMemoryFraction(1, index);
    servers.set_fraction(fraction);
  }

  // Private pools.

  void beginAllocateToPool(DeviceIndex index, MempoolId_t pool, Filter filter) override {
    device(index).pools.begin_route(pool, std::move(filter));
  }

  void endAllocateToPool(DeviceIndex index, MempoolId_t pool) override {
    device(index).pools.end_route(pool);
  }

  void createOrIncrefPool(DeviceIndex index, MempoolId_t pool, PoolAllocator users) override {
    device(index).pools.create_or_retain(pool, users);
  }

#if PYTORCH_MINOR >= 11
  void setUseOnOOM(DeviceIndex index, MempoolId_t pool, bool on) override {
    next.setUseOnOOM(index, pool, on);
    device(index).pools.lend_on_failure(pool, on);
  }
#else
  void setUseOnOOM(DeviceIndex index, MempoolId_t pool) override {
    next.setUseOnOOM(index, pool);
    device(index).pools.lend_on_failure(pool, true);
  }
#endif

  caching::CheckpointDelta setCheckpointPoolState(DeviceIndex index, State state) override {
    caching::CheckpointDelta delta = next.setCheckpointPoolState(index, std::move(state));
    for (c10::DataPtr& data : delta.dataptrs_allocd) adopt(data);
    device(index).pools.count();
    return delta;
  }

#if PYTORCH_MINOR >= 13
  c10::DataPtr allocateWithAddress(size_t bytes, void* address) override {
    c10::DataPtr data = next.allocateWithAddress(bytes, address);
    adopt(data);
    count_private_pools();
    return data;
  }
#endif

  // Other devices and processes.

  void enablePeerAccess(DeviceIndex index, DeviceIndex reached) override {
    next.enablePeerAccess(index, reached);
    device(reached).ledger.servers.open_to(index);
  }

  /// Between devices that are not peers, only this call copies mapped pages.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                          cudaStream_t stream, bool are_peers) override {
    if (to_device != from_device && !are_peers) {
      return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
    }
    return Receiver::memcpyAsync(to, to_device, from, from_device, bytes, stream, are_peers);
  }

  caching::ShareableHandle shareIpcHandle(void* ptr) override {
    std::optional<Listing> block = find(ptr);
    if (!block) devices_.find([&](Device& it) { return bool(block = it.ledger.find_lent(ptr)); });
    return block ? share(*block, ptr) : next.shareIpcHandle(ptr);
  }

  // Figures and history.

  DeviceStats getDeviceStats(DeviceIndex index) override { return device(index).statistics(); }
  void resetPeakStats(DeviceIndex index) override { device(index).reset_peaks(); }
  void resetAccumulatedStats(DeviceIndex index) override { device(index).reset_totals(); }

#if PYTORCH_MINOR >= 11
  caching::SnapshotInfo snapshot(MempoolId_t pool, bool with_traces) override {
    return complete(next.snapshot(pool, false), pool, with_traces);
  }

  void recordHistory(bool on, caching::CreateContextFn gather, size_t most, RecordContext when,
                     bool clear, const std::vector<std::string>& skipped) override {
    next.recordHistory(on, gather, most, when, clear, skipped);
    history_.configure(on, gather, most, when, clear, skipped);
  }
#else
  caching::SnapshotInfo snapshot(MempoolId_t pool) override {
    return complete(next.snapshot(pool), pool, true);
  }

  void recordHistory(bool on, caching::CreateContextFn gather, size_t most, RecordContext when,
                     bool clear) override {
    next.recordHistory(on, gather, most, when, clear);
    history_.configure(on, gather, most, when, clear);
  }
#endif

  void pushCompileContext(std::string& text) override {
    next.pushCompileContext(text);
    if (history_.is_on()) History::labels().compile_contexts.push_back(text);
  }

  void popCompileContext() override {
    next.popCompileContext();
    auto& contexts = History::labels().compile_contexts;
    if (!contexts.empty()) contexts.pop_back();
  }

#if PYTORCH_MINOR >= 10
  void setUserMetadata(const std::string& text) override {
    next.setUserMetadata(text);
    History::labels().metadata = text;
  }
#endif

#if PYTORCH_MINOR >= 12
  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* ptr) override {
    const auto block = find(ptr);
    return block ? gathered(block->context) : next.getContextForPointer(ptr);
  }
#endif

#if PYTORCH_MINOR >= 14
  void annotateMemory(const void* ptr, const std::string& text) override {
    std::optional<Listing> block;
    const Device* owner = owner_of(ptr, block);
    if (!owner) return next.annotateMemory(ptr, text);
    TraceEntry entry = history_.entry(TraceEntry::ANNOTATE, owner->index, block->range,
                                      block->stream.handle, history_.gather(RecordContext::ALLOC));
    entry.user_metadata_ = text;
    history_.add(entry);
  }
#endif

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    next.attachOutOfMemoryObserver(observer);
    for (int index = 0; index < count_; ++index) device(index).attach(observer);
  }

  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    history_.attach(std::move(tracker));
  }

 private:
  static void deleter(void* ptr) {
    if (!ptr || instance_->free_in_weir(ptr)) return;
    instance_->deleter_of_pytorch_(ptr);
    instance_->count_private_pools();
  }

  bool is_caching() const { return is_enabled_.load(std::memory_order_relaxed) && !never_caches_; }

  Device& device(int index) {
    TORCH_CHECK(0 <= index && index < count_, "Invalid device argument ", index,
                ": did you call init?");
    return devices_.at(index, next, history_);
  }

  void* serve(size_t bytes, DeviceIndex index, Stream stream) {
    if (bytes == 0) return nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, bytes < size_t{1} << 60,
                     "CUDA out of memory. Tried to allocate more than 1EB memory.");
    Device& chosen = device(index);
    chosen.servers();
    return chosen.allocate(bytes, stream, [this] { return make_room(); });
  }

  bool free_in_weir(void* ptr) {
    const Context context = history_.gather(RecordContext::ALL);
    return devices_.find([&](Device& it) { return it.free(ptr, context); });
  }

  const Device* owner_of(const void* ptr, std::optional<Listing>& block) const {
    return devices_.find([&](Device& it) { return bool(block = it.ledger.find(ptr)); });
  }

  std::optional<Listing> find(const void* ptr) const {
    std::optional<Listing> block;
    owner_of(ptr, block);
    return block;
  }

  void adopt(c10::DataPtr& data) const {
    static_cast<void>(data.compare_exchange_deleter(deleter_of_pytorch_, deleter));
  }

  void count_private_pools() {
    devices_.for_each([](Device& it) { it.pools.count(); });
  }

  /// Says whether any segment went back to Weir.
  bool release_private_pools(MempoolId_t pool) {
    next.emptyCache(pool);
    count_private_pools();
    bool any = false;
    devices_.for_each([&](Device& it) { any |= it.pools.free_returned(); });
    return any;
  }

  /// The callbacks free tensors that other processes have finished with.
  bool make_room() {
    bool any = false;
    auto& callbacks = *c10::FreeCudaMemoryCallbacksRegistry();
    for (const std::string& name : callbacks.Keys()) any |= callbacks.Create(name)->Execute();
    if (devices_.find([](Device& it) { return it.pools.routes().may_be_capturing(); })) return any;
    return release_private_pools({}) || any;
  }

  /// An entry of PyTorch's allocator, under its lock.
  void hear(const TraceEntry& entry) {
    const auto action = entry.action_;
    const bool gains = action == TraceEntry::SEGMENT_ALLOC || action == TraceEntry::SEGMENT_MAP;
    if (gains || action == TraceEntry::SEGMENT_FREE || action == TraceEntry::SEGMENT_UNMAP) {
      Ledger& ledger = device(entry.device_).ledger;
      const auto bytes = static_cast<int64_t>(entry.size_);
      const int sign = gains ? 1 : -1;
      if (!ledger.find_lent(reinterpret_cast<void*>(entry.addr_)))
        ledger.reserve_elsewhere(sign * bytes, sign);
    }
    if (action != TraceEntry::SNAPSHOT) history_.add(entry);
  }

  /// Adds Weir's segments and the common history to a snapshot of the private pools.
  caching::SnapshotInfo complete(caching::SnapshotInfo snapshot, MempoolId_t pool,
                                 bool with_traces) {
    auto& segments = snapshot.segments;
    devices_.for_each([&](Device& it) {
      if (pool != MempoolId_t{}) return;
      for (auto& segment : segments_of(it.ledger, it.index)) segments.push_back(std::move(segment));
    });
    std::sort(segments.begin(), segments.end(), [](const auto& a, const auto& b) {
      return std::tie(a.device, a.address) < std::tie(b.device, b.address);
    });
    snapshot.device_traces.clear();
    for (int index = 0; with_traces && index < count_; ++index) {
      snapshot.device_traces.push_back(history_.entries(index));
    }
    size_t active = 0;
    for (const auto& segment : segments) active += segment.active_size;
    history_.add(history_.entry(TraceEntry::SNAPSHOT, 0, {0, active}, nullptr, nullptr));
    return snapshot;
  }

  static inline DeviceAllocator* instance_ = nullptr;

  const c10::DeleterFnPtr deleter_of_pytorch_;
  const bool never_caches_ = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true;
  std::atomic<bool> is_enabled_{true};
  std::atomic<int> count_{0};
  History history_;
  PerDevice<Device> devices_;
};

}  // namespace weir::torch
