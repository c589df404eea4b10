// Compiled twice, with and without per-thread default streams. Both copies go into one program
// with no inlining, where the linker keeps one of each inline function for both.
#pragma once

#include "support.hpp"

static std::vector<weir_stream> streams_seen(pretend_device& object) {
  const weir::device_resource_ref ref = object;
  const weir_stream null = nullptr;
  std::vector<weir_stream> seen;
  const auto note = [&] { seen.push_back(object.book->last_stream); };

  void* block = ref.allocate(null, 1);
  note();
  ref.deallocate(nullptr, block, 1);
  note();
  block = ref->allocate(1);
  note();
  ref.deallocate_async(block, 1, null);
  note();
  weir::buffer<int> numbers(null, ref, 1);
  note();
  seen.push_back(numbers.stream());
  weir::scratch_pool scratch(ref);
  scratch.reserve({}, 1);
  note();
  return seen;
}
