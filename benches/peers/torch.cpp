// PyTorch's caching allocator. PYTORCH_CUDA_ALLOC_CONF chooses between torch and torch-expandable,
// so each runs in a process of its own.
#include <c10/cuda/CUDACachingAllocator.h>

#include <stdexcept>

#include "allocator.hpp"

namespace bench {
namespace {

// There is one caching allocator in a process, so each measurement leaves it empty for the next.
class Torch final : public Allocator {
 public:
  explicit Torch(const Settings& settings) : cache_(c10::cuda::CUDACachingAllocator::get()) {
    cache_->init(c10::cuda::device_count());
    const bool expandable =
        c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
    if (expandable != (settings.name == "torch-expandable")) {
      throw std::runtime_error("PYTORCH_CUDA_ALLOC_CONF does not select " + settings.name);
    }
    std::size_t free = 0;
    std::size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    cache_->setMemoryFraction(settings.limit != 0 ? 1.0 * settings.limit / total : 1.0, 0);
    cache_->resetPeakStats(0);
  }

  ~Torch() override { cache_->emptyCache(); }

  void* allocate(Stream stream, std::size_t bytes) override {
    try {
      return cache_->raw_alloc_with_stream(bytes, stream);
    } catch (const c10::OutOfMemoryError&) {
      return nullptr;
    }
  }

  // The block returns to the stream that allocated it, whichever stream frees it.
  void deallocate(Stream, void* pointer, std::size_t) override { cache_->raw_delete(pointer); }

  std::size_t peak_held() override {
    const auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return static_cast<std::size_t>(cache_->getDeviceStats(0).reserved_bytes[all].peak);
  }

 private:
  c10::cuda::CUDACachingAllocator::CUDAAllocator* cache_;
};

}  // namespace
}  // namespace bench

bench::Allocator* bench_make_peer(const bench::Settings& settings) {
  return new bench::Torch(settings);
}
