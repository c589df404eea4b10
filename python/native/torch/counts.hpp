// The figures behind torch.cuda.memory_stats().
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace weir::torch {

/// Several of PyTorch's kernels, and the libraries under it, count on this alignment. Its
/// statistics round each size up to it.
constexpr std::size_t kAlignment = 512;

constexpr std::size_t rounded(std::size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

struct Tally {
  std::int64_t current = 0, peak = 0, added = 0, removed = 0;

  void add(std::int64_t amount) {
    current += amount;
    added += amount;
    peak = std::max(peak, current);
  }
  void remove(std::int64_t amount) {
    current -= amount;
    removed += amount;
  }
  void move_to(std::int64_t now) { now > current ? add(now - current) : remove(current - now); }
};

/// All integers: the plug-in's Python side reads it as an array, in this order.
struct Counts {
  enum Kind { blocks, active_blocks, bytes, active_bytes, requested_bytes, reserved_bytes, kinds };
  enum Pool { all, small, large, pools };

  std::array<std::array<Tally, pools>, kinds> tallies{};
  /// Runs of a pool's addresses, and blocks that lie in none.
  Tally segments;
  std::int64_t growths = 0, shrinks = 0, retries = 0, failures = 0;

  /// Calls `step` with each tally that a block of this size counts in, and the amount.
  template <class Step>
  void for_block(std::size_t size, Step step) {
    for (const Pool pool : {all, size <= 1 << 20 ? small : large}) {
      step(tallies[blocks][pool], 1);
      step(tallies[active_blocks][pool], 1);
      step(tallies[bytes][pool], rounded(size));
      step(tallies[active_bytes][pool], rounded(size));
      step(tallies[requested_bytes][pool], size);
    }
  }

  void reset_peaks() {
    for (auto& kind : tallies) {
      for (Tally& tally : kind) tally.peak = tally.current;
    }
    segments.peak = segments.current;
  }

  void reset_totals() {
    for (auto& kind : tallies) {
      for (Tally& tally : kind) tally.added = tally.removed = 0;
    }
    segments.added = segments.removed = growths = shrinks = retries = failures = 0;
  }
};

}  // namespace weir::torch
