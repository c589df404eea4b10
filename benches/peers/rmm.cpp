// RMM's suballocators: rmm-pool, rmm-arena, and rmm-binning over the pool.
#include <rmm/error.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/binning_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/limiting_resource_adaptor.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/mr/statistics_resource_adaptor.hpp>
#include <rmm/mr/tracking_resource_adaptor.hpp>

#include <functional>
#include <optional>
#include <utility>

#include "allocator.hpp"

namespace bench {
namespace {

template <class Resource>
class Rmm final : public Allocator {
 public:
  Rmm(Resource resource, std::function<std::size_t()> held)
      : resource_(std::move(resource)), held_(std::move(held)) {}

  void* allocate(Stream stream, std::size_t bytes) override {
    try {
      return resource_.allocate(cuda::stream_ref(stream), bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    } catch (const rmm::out_of_memory&) {
      return nullptr;
    }
  }

  void deallocate(Stream stream, void* pointer, std::size_t bytes) override {
    resource_.deallocate(cuda::stream_ref(stream), pointer, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
  }

  std::size_t peak_held() override { return held_(); }
  bool reclaims_live_blocks() const override { return true; }

 private:
  Resource resource_;
  std::function<std::size_t()> held_;
};

}  // namespace
}  // namespace bench

// Under a limit RMM takes all of it at once, which suits it best: it cannot join separate chunks.
bench::Allocator* bench_make_peer(const bench::Settings& settings) {
  const std::size_t initial = settings.limit != 0 ? settings.limit : settings.up_front;
  const rmm::mr::cuda_memory_resource device;
  if (settings.name == "rmm-arena") {
    return new bench::Rmm(rmm::mr::arena_memory_resource(device, initial), [=] { return initial; });
  }
  const auto maximum = settings.limit != 0 ? std::optional(settings.limit) : std::nullopt;
  const rmm::mr::pool_memory_resource pool(device, initial, maximum);
  const auto held = [pool] { return pool.pool_size(); };
  if (settings.name == "rmm-binning") {
    return new bench::Rmm(rmm::mr::binning_memory_resource(pool, 8, 18), held);
  }
  if (settings.adaptor == "limit") {
    return new bench::Rmm(rmm::mr::limiting_resource_adaptor(pool, bench::GiB), held);
  }
  if (settings.adaptor == "statistics") {
    return new bench::Rmm(rmm::mr::statistics_resource_adaptor(pool), held);
  }
  if (settings.adaptor == "tracking") {
    return new bench::Rmm(rmm::mr::tracking_resource_adaptor(pool), held);
  }
  return new bench::Rmm(pool, held);
}
