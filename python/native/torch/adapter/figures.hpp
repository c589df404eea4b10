// A ledger's figures and contents, in PyTorch's structs.
#pragma once

#include "history.hpp"

namespace weir::torch {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using caching::DeviceStats;

/// In the order of Counts::Kind.
constexpr StatArray DeviceStats::* kKinds[Counts::kinds] = {
    &DeviceStats::allocation,   &DeviceStats::active,          &DeviceStats::allocated_bytes,
    &DeviceStats::active_bytes, &DeviceStats::requested_bytes, &DeviceStats::reserved_bytes};

inline Tally tally_of(const Stat& stat) {
  return {stat.current, stat.peak, stat.allocated, stat.freed};
}
inline Stat stat_of(const Tally& tally) {
  return {tally.current, tally.peak, tally.added, tally.removed};
}

inline Counts counts_of(const DeviceStats& stats) {
  Counts counts;
  for (int kind = 0; kind < Counts::kinds; ++kind) {
    for (int pool = 0; pool < Counts::pools; ++pool) {
      counts.tallies[kind][pool] = tally_of((stats.*kKinds[kind])[pool]);
    }
  }
  return counts;
}

/// What only PyTorch's allocator counts, with the totals since `start`, and the rest from `counts`.
inline DeviceStats combined(DeviceStats stats, const DeviceStats& start, const Counts& counts) {
  const auto since = [](Stat& now, const Stat& then) {
    now.allocated -= then.allocated;
    now.freed -= then.freed;
  };
  for (int pool = 0; pool < Counts::pools; ++pool) {
    for (int kind = 0; kind < Counts::kinds; ++kind) {
      (stats.*kKinds[kind])[pool] = stat_of(counts.tallies[kind][pool]);
    }
    for (const auto kind : {&DeviceStats::segment, &DeviceStats::inactive_split,
                            &DeviceStats::inactive_split_bytes}) {
      since((stats.*kind)[pool], (start.*kind)[pool]);
    }
#if PYTORCH_MINOR >= 13
    for (const auto& [id, then] : start.reserved_bytes_by_private_pools) {
      since(stats.reserved_bytes_by_private_pools[id][pool], then[pool]);
    }
#endif
  }
  since(stats.oversize_allocations, start.oversize_allocations);
  since(stats.oversize_segments, start.oversize_segments);
  stats.num_sync_all_streams -= start.num_sync_all_streams;
  stats.num_alloc_retries += counts.retries - start.num_alloc_retries;
  stats.num_ooms += counts.failures - start.num_ooms;
#if PYTORCH_MINOR >= 12
  stats.num_oom_rejections -= start.num_oom_rejections;
#endif
  stats.num_device_alloc = counts.growths;
  stats.num_device_free = counts.shrinks;
  return stats;
}

/// Each run of a pool's addresses is an expandable segment, as PyTorch calls those of its own that
/// are made of mapped pages. The blocks of a paused pool lie in none, and are left out.
inline std::vector<caching::SegmentInfo> segments_of(Ledger& ledger, DeviceIndex device) {
  auto contents = ledger.contents();
  std::vector<Listing>& blocks = contents.second;
  std::sort(blocks.begin(), blocks.end(),
            [](const Listing& a, const Listing& b) { return a.range.start < b.range.start; });

  std::vector<caching::SegmentInfo> segments;
  const auto add_segment = [&](Range range) -> caching::SegmentInfo& {
    auto& segment = segments.emplace_back();
    segment.device = device;
    segment.address = range.start;
    segment.total_size = range.bytes();
    segment.is_large = true;
    segment.is_expandable = true;
    auto block = std::partition_point(blocks.begin(), blocks.end(), [&](const Listing& listing) {
      return listing.range.start < range.start;
    });
    for (; block != blocks.end() && block->range.start < range.end; ++block) {
      const size_t requested = block->range.bytes();
      const size_t size = std::min(rounded(requested), range.end - block->range.start);
      if (range.start < block->range.start) {
        segment.blocks.emplace_back().size = block->range.start - range.start;
      }
      segment.blocks.push_back({size, requested, 0, true, true, gathered(block->context)});
      segment.requested_size += requested;
      segment.active_size = segment.allocated_size += size;
      range.start = block->range.start + size;
    }
    if (range.start < range.end) segment.blocks.emplace_back().size = range.bytes();
    return segment;
  };

  for (const Range& run : contents.first) add_segment(run);
  for (const Listing& block : blocks) {
    if (block.is_in_pool) continue;
    auto& segment =
        add_segment({block.range.start, block.range.start + rounded(block.range.bytes())});
    segment.stream = block.stream.handle;
    segment.context_when_allocated = gathered(block.context);
  }
  return segments;
}

}  // namespace weir::torch
