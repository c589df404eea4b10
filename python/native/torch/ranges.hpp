// Sets of addresses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace weir::torch {

struct Range {
  std::uintptr_t start, end;

  std::size_t bytes() const { return end - start; }
  static Range of(const void* ptr, std::size_t bytes) {
    const auto start = reinterpret_cast<std::uintptr_t>(ptr);
    return {start, start + bytes};
  }
};

/// Ranges in rising order, of which no two touch.
class Ranges {
 public:
  Ranges() = default;

  explicit Ranges(std::vector<Range> any) {
    std::sort(any.begin(), any.end(), [](Range a, Range b) { return a.start < b.start; });
    for (const Range& next : any) {
      if (runs_.empty() || runs_.back().end < next.start) {
        runs_.push_back(next);
      } else {
        runs_.back().end = std::max(runs_.back().end, next.end);
      }
    }
  }

  auto begin() const { return runs_.begin(); }
  auto end() const { return runs_.end(); }

  std::size_t count() const { return runs_.size(); }

  std::size_t bytes() const {
    std::size_t sum = 0;
    for (const Range& run : runs_) sum += run.bytes();
    return sum;
  }

  bool contains(std::uintptr_t address) const {
    const auto run = first_above(address);
    return run != end() && run->start <= address;
  }

  Ranges without(const Ranges& others) const {
    Ranges rest;
    for (Range run : runs_) {
      for (auto cut = others.first_above(run.start); cut != others.end() && cut->start < run.end;
           ++cut) {
        if (run.start < cut->start) rest.runs_.push_back({run.start, cut->start});
        run.start = cut->end;
      }
      if (run.start < run.end) rest.runs_.push_back(run);
    }
    return rest;
  }

 private:
  std::vector<Range>::const_iterator first_above(std::uintptr_t address) const {
    return std::partition_point(begin(), end(), [&](Range run) { return run.end <= address; });
  }

  std::vector<Range> runs_;
};

}  // namespace weir::torch
