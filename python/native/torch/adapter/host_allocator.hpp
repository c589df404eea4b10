// Weir as PyTorch's allocator of pinned memory. Graphs' pools and HostMemPools stay with PyTorch's.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include "figures.hpp"

namespace weir::torch {

/// There is one, and it is never destroyed.
class HostAllocator final : public HostForwarder {
 public:
  explicit HostAllocator(at::HostAllocator& pytorch) : HostForwarder(pytorch) { instance_ = this; }

  void use(weir_resource_ref resource) { ledger_.servers.replace(resource); }

  c10::DataPtr allocate(size_t bytes) override {
    if (routes_ > 0 || routes_of_thread_ > 0) {
      has_forwarded_ = true;
      c10::DataPtr data = next.allocate(bytes);
      count_pytorchs();
      return data;
    }
    if (has_forwarded_) count_pytorchs();
    void* ptr = bytes == 0 ? nullptr : allocate_from_weir(bytes);
    return {ptr, ptr, deleter, c10::kCPU};
  }

  bool is_simple_data_ptr(const c10::DataPtr& data) const override {
    return data.get_deleter() == deleter || next.is_simple_data_ptr(data);
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  /// A view that has passed through NumPy has another context, and can start inside its block.
  bool record_event(void* ptr, void* context, c10::Stream stream) override {
    const CUDAStream used(stream);
    // The default stream's handle does not say whose it is.
    const c10::cuda::CUDAGuard on_its_device(used.device_index());
    if (ledger_.record_stream(context, used.stream())) return true;
    for (const Held& server : ledger_.servers.all()) {
      void* start = nullptr;
      size_t bytes = 0;
      if (weir_find_block(server->ref(), ptr, &start, &bytes) == WEIR_OK &&
          ledger_.record_stream(start, used.stream())) {
        return true;
      }
    }
    return next.record_event(ptr, context, stream);
  }

  void empty_cache() override {
    next.empty_cache();
    count_pytorchs();
    if (routes_ == 0) ledger_.servers.trim();
    ledger_.counts();
  }

  at::HostStats get_stats() override {
    at::HostStats stats = count_pytorchs();
    const Counts counts = ledger_.counts();
    stats.*kBlocks = stat_of(counts.tallies[Counts::blocks][Counts::all]);
    stats.*kBytes = stat_of(counts.tallies[Counts::bytes][Counts::all]);
    stats.*kReserved = stat_of(counts.tallies[Counts::reserved_bytes][Counts::all]);
    stats.*kSegments = stat_of(counts.segments);
    stats.num_host_alloc = counts.growths;
    stats.num_host_free = counts.shrinks;
    return stats;
  }

  void reset_peak_stats() override {
    count_pytorchs();
    next.reset_peak_stats();
    ledger_.update_counts([](Counts& counts) { counts.reset_peaks(); });
  }

  /// The totals of PyTorch's allocator go on rising, as the ledger needs them to.
  void reset_accumulated_stats() override {
    count_pytorchs();
    ledger_.update_counts([](Counts& counts) { counts.reset_totals(); });
  }

#if PYTORCH_MINOR >= 11
  void begin_allocate_to_pool(MempoolId_t pool, Filter filter) override {
    next.begin_allocate_to_pool(pool, std::move(filter));
    ++routes_;
  }

  void end_allocate_to_pool(MempoolId_t pool) override {
    next.end_allocate_to_pool(pool);
    --routes_;
  }
#endif

#if PYTORCH_MINOR >= 14
  void record_history(bool on, caching::CreateContextFn gather, size_t most, RecordContext when,
                      bool clear) override {
    next.record_history(on, gather, most, when, clear);
    history_.configure(on, gather, most, when, clear);
  }

  /// PyTorch never splits a host segment, so each block and each gap is one.
  std::vector<c10::CachingDeviceAllocator::HostSegmentInfo> get_segments() override {
    auto listed = next.get_segments();
    for (const auto& segment : segments_of(ledger_, 0)) {
      size_t address = segment.address;
      for (const auto& block : segment.blocks) {
        auto& added = listed.emplace_back();
        added.address = std::exchange(address, address + block.size);
        added.size = block.size;
        added.allocated = added.active = block.allocated;
        added.context_when_allocated = block.context_when_allocated;
#if PYTORCH_MINOR >= 16
        added.requested_size = block.requested_size;
#endif
      }
    }
    return listed;
  }

  std::vector<TraceEntry> get_traces() override {
    std::vector<TraceEntry> entries = next.get_traces();
    for (TraceEntry& entry : history_.entries(Servers::kHost)) entries.push_back(std::move(entry));
    std::stable_sort(entries.begin(), entries.end(),
                     [](const auto& a, const auto& b) { return a.time_.t_ < b.time_.t_; });
    return entries;
  }
#endif

#if PYTORCH_MINOR >= 16
  void begin_allocate_current_thread_to_pool(MempoolId_t pool) override {
    next.begin_allocate_current_thread_to_pool(pool);
    ++routes_of_thread_;
  }

  void end_allocate_current_thread_to_pool(MempoolId_t pool) override {
    next.end_allocate_current_thread_to_pool(pool);
    --routes_of_thread_;
  }
#endif

 private:
  using Stats = at::HostStats;
#if PYTORCH_MINOR >= 10
  static constexpr auto kBlocks = &Stats::active_requests, kBytes = &Stats::active_bytes,
                        kSegments = &Stats::allocations, kReserved = &Stats::allocated_bytes;
#else
  static constexpr auto kBlocks = &Stats::allocation, kBytes = &Stats::allocated_bytes,
                        kSegments = &Stats::segment, kReserved = &Stats::reserved_bytes;
#endif

  static void deleter(void* ptr) {
    instance_->ledger_.free(ptr, instance_->history_.gather(RecordContext::ALL));
  }

  /// Programs read files into pinned tensors with direct I/O, which needs whole pages.
  void* allocate_from_weir(size_t bytes) {
    constexpr size_t kPage = 4096;
    try {
      return ledger_.allocate(bytes, bytes < kPage ? kAlignment : kPage, {},
                              history_.gather(RecordContext::STATE));
    } catch (const Failure& failure) {
      TORCH_CHECK(failure.is_out_of_memory(), failure.what());
      C10_THROW_ERROR(OutOfMemoryError,
                      c10::str("CUDA error: out of memory for a pinned tensor. ", failure.what()));
    }
  }

  Stats count_pytorchs() {
    const Stats stats = next.get_stats();
    Counts counts;
    counts.tallies[Counts::blocks][Counts::all] = tally_of(stats.*kBlocks);
    counts.tallies[Counts::bytes][Counts::all] = tally_of(stats.*kBytes);
    ledger_.add_counts_of_pytorch(counts);
    const int64_t reserved = (stats.*kReserved).current, segments = (stats.*kSegments).current;
    ledger_.reserve_elsewhere(reserved - reserved_by_pytorch_.exchange(reserved),
                              segments - segments_of_pytorch_.exchange(segments));
    return stats;
  }

  static inline HostAllocator* instance_ = nullptr;
  static inline thread_local int routes_of_thread_ = 0;

  std::atomic<int> routes_{0};
  std::atomic<bool> has_forwarded_{false};
  std::atomic<int64_t> reserved_by_pytorch_{0}, segments_of_pytorch_{0};
  History history_;
  Ledger ledger_{Servers::kHost, &history_};
};

}  // namespace weir::torch
