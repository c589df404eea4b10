// Weir under RMM's containers, and RMM's resources under Weir's, in any version of RMM.
#include <cstdio>
#include <memory>
#include <rmm/device_uvector.hpp>
#include <weir/rmm.hpp>

static bool weir_under_rmm(cudaStream_t stream) {
  const weir::limit_adaptor limited(weir::device_pool(), 1 << 20);
  weir::rmm_resource resource(limited);
  try {
    const rmm::device_uvector<int> numbers(1 << 20, stream, resource);
  } catch (const rmm::out_of_memory& failure) {
    std::puts(failure.what());
    return true;
  }
  return false;
}

static bool rmm_under_weir(cudaStream_t stream) {
  rmm::mr::cuda_memory_resource existing;

  const weir::slab_pool owning(std::make_shared<rmm::mr::cuda_memory_resource>());
  const weir::statistics_adaptor borrowing(weir::unowned(existing));

  const weir::buffer<int> first(stream, owning, 100), second(stream, borrowing, 100);
  return owning.statistics().live_bytes == 512 && borrowing.counters().live_bytes == 400;
}

int main() { return weir_under_rmm(nullptr) && rmm_under_weir(nullptr) ? 0 : 1; }
