// The CUDA runtime's allocators: cuda-async (device or pinned) and cuda-host-alloc.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "allocator.hpp"

namespace bench {
namespace {

constexpr std::size_t kGranularity = 2 * MiB;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

bool allocated(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return false;
  check(error);
  return true;
}

// A new pool with its release threshold at the maximum. A device pool is made the current one, so
// that cudaMallocAsync draws on it.
class Async final : public Allocator {
 public:
  explicit Async(const Settings& settings) : pinned_(settings.pinned) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = pinned_ ? cudaMemLocationTypeHostNuma : cudaMemLocationTypeDevice;
    properties.maxSize = settings.limit / kGranularity * kGranularity;
    if (pinned_) {
      check(cudaDeviceGetAttribute(&properties.location.id, cudaDevAttrHostNumaId, 0));
      properties.location.id = std::max(properties.location.id, 0);
    }
    check(cudaMemPoolCreate(&pool_, &properties));
    std::uint64_t threshold = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &threshold));
    if (pinned_) {
      cudaMemAccessDesc access{};
      access.location.type = cudaMemLocationTypeDevice;
      access.flags = cudaMemAccessFlagsProtReadWrite;
      check(cudaMemPoolSetAccess(pool_, &access, 1));
    } else {
      check(cudaDeviceSetMemPool(0, pool_));
    }
  }

  ~Async() override {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
    cudaMemPoolDestroy(pool_);
  }

  void* allocate(Stream stream, std::size_t bytes) override {
    void* pointer = nullptr;
    const cudaError_t error = pinned_ ? cudaMallocFromPoolAsync(&pointer, bytes, pool_, stream)
                                      : cudaMallocAsync(&pointer, bytes, stream);
    return allocated(error) ? pointer : nullptr;
  }

  void deallocate(Stream stream, void* pointer, std::size_t) override {
    check(cudaFreeAsync(pointer, stream));
  }

  std::size_t peak_held() override {
    std::uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemHigh, &bytes));
    return bytes;
  }

 private:
  bool pinned_;
  cudaMemPool_t pool_ = nullptr;
};

class HostAlloc final : public Allocator {
 public:
  // Starts the runtime, so that the first allocation is not charged for it.
  HostAlloc() { check(cudaFree(nullptr)); }

  void* allocate(Stream, std::size_t bytes) override {
    void* pointer = nullptr;
    if (!allocated(cudaHostAlloc(&pointer, bytes, cudaHostAllocDefault))) return nullptr;
    peak_ = std::max(peak_, held_ += bytes);
    return pointer;
  }

  void deallocate(Stream, void* pointer, std::size_t bytes) override {
    check(cudaFreeHost(pointer));
    held_ -= bytes;
  }

  std::size_t peak_held() override { return peak_; }

 private:
  std::size_t held_ = 0;
  std::size_t peak_ = 0;
};

}  // namespace
}  // namespace bench

bench::Allocator* bench_make_peer(const bench::Settings& settings) {
  if (settings.name == "cuda-host-alloc") return new bench::HostAlloc();
  return new bench::Async(settings);
}
