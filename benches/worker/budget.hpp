// A BufferResource and its spillable buffers, whose every word the test kit's kernels can verify.
#pragma once

#include <weir_kit.h>

#include <algorithm>
#include <vector>
#include <weir/weir.hpp>

#include "driver.hpp"

namespace bench {
// The kit keeps its kernels apart for each source file, so whatever uses them must be apart too.
namespace {

using Words = weir::spillable<std::uint32_t>;

inline weir::stream_ref ref_of(const OwnedStream& stream) {
  return static_cast<weir_stream>(stream.get());
}

// As the kit launches it, but on enough blocks to run at the memory's speed.
inline void launch_pattern(int kernel, const OwnedStream& stream, void* data, std::size_t bytes,
                           std::uint32_t seed, std::uint64_t delay_ns) {
  std::uint64_t words = bytes / 4;
  void* parameters[] = {&data, &words, &seed, &delay_ns, &kit_shared()->words};
  const auto blocks = static_cast<unsigned>(std::clamp<std::size_t>(bytes >> 16, 1, 512));
  driver("cuLaunchKernel", kit_shared()->kernels[kernel], blocks, 1U, 1U, 256U, 1U, 1U, 0U,
         stream.get(), &parameters[0], static_cast<void**>(nullptr));
}

// Verifies one pattern and writes the next, taking at least `delay_ns`.
inline void process(const OwnedStream& stream, void* data, std::size_t bytes, std::uint32_t seed,
                    std::uint64_t delay_ns) {
  launch_pattern(KIT_CHECK, stream, data, bytes, seed, 0);
  launch_pattern(KIT_FILL, stream, data, bytes, seed + 1, delay_ns);
}

// Each starts with a pattern of its own.
class Table {
 public:
  Table(const weir::buffer_resource& br, const OwnedStream& stream, std::size_t count,
        std::size_t bytes)
      : bytes_(bytes) {
    kit_init();
    for (std::size_t i = 0; i < count; ++i) {
      auto buffer = br.reserve_and_spill(bytes, weir::allow_overbooking::no)
                        .make_buffer<std::uint32_t>(ref_of(stream), bytes / 4);
      seeds_.push_back(static_cast<std::uint32_t>(i << 16));
      launch_pattern(KIT_FILL, stream, buffer.data(), bytes, seeds_.back(), 0);
      parts_.emplace_back(std::move(buffer));
    }
    stream.synchronize();
  }

  std::size_t size() const { return parts_.size(); }
  const Words& operator[](std::size_t i) const { return parts_[i % parts_.size()]; }

  // `data` is where that part has been acquired.
  void process(std::size_t i, void* data, const OwnedStream& stream, std::uint64_t delay_ns) {
    bench::process(stream, data, bytes_, seeds_[i % seeds_.size()]++, delay_ns);
  }

 private:
  std::size_t bytes_;
  std::vector<Words> parts_;
  std::vector<std::uint32_t> seeds_;
};

inline void require_right_words() {
  if (kit_wrong_words() != 0) throw std::runtime_error("a buffer came back with wrong words");
}

}  // namespace
}  // namespace bench
