// The one interface through which Weir and every peer are measured.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

struct CUstream_st;

namespace bench {

using Stream = CUstream_st*;

inline constexpr std::size_t MiB = std::size_t{1} << 20;
inline constexpr std::size_t GiB = std::size_t{1} << 30;

struct Settings {
  std::string name;
  std::size_t limit = 0;      // 0 for none
  std::size_t up_front = 0;   // what RMM takes at the start; the others grow on demand
  std::size_t page_size = 0;  // Weir only; 0 for its default
  bool compact = false;       // Weir only
  bool pinned = false;
  std::string adaptor;  // "statistics", "limit" or "tracking" over the pool; empty for none
};

class Allocator {
 public:
  virtual ~Allocator() = default;
  // Null when out of memory. Any other failure throws.
  virtual void* allocate(Stream stream, std::size_t bytes) = 0;
  virtual void deallocate(Stream stream, void* pointer, std::size_t bytes) = 0;
  virtual std::size_t peak_held() = 0;
  // Says that a stream outlives the allocator and is never captured. Only Weir can be told.
  virtual void promise(Stream) {}
  // Whether the destructor takes back live blocks, which saves freeing them between measurements.
  virtual bool reclaims_live_blocks() const { return false; }
};

std::unique_ptr<Allocator> make_weir(const Settings& settings);
std::unique_ptr<Allocator> make_floor();

// One of those, or a peer from the plug-in named by the part of its name before any '-'.
std::unique_ptr<Allocator> make_allocator(const Settings& settings);

}  // namespace bench

// Each plug-in defines this. The caller owns the result.
extern "C" bench::Allocator* bench_make_peer(const bench::Settings& settings);
