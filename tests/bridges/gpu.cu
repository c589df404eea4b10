// RMM's containers, Thrust, CUB and cuda::buffer on Weir.
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <cub/device/device_scan.cuh>
#include <kernels.cuh>
#include <numeric>
#include <random>
#include <rmm/device_uvector.hpp>
#include <rmm/exec_policy.hpp>
#include <weir/thrust.hpp>

#include "rmm_support.hpp"

#if RMM_IS_BEFORE(25, 12)
#include <rmm/mr/device/cuda_async_memory_resource.hpp>
#else
#include <rmm/mr/cuda_async_memory_resource.hpp>
#endif
#if CCCL_VERSION >= 3002000
#include <cuda/buffer>
#endif

namespace {

constexpr int count = 1 << 18;

std::vector<int> shuffled() {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::shuffle(numbers.begin(), numbers.end(), std::mt19937(1));
  return numbers;
}

void upload(int* device, const std::vector<int>& numbers, cudaStream_t stream) {
  CHECK_CUDA(
      cudaMemcpyAsync(device, numbers.data(), count * sizeof(int), cudaMemcpyDefault, stream));
  CHECK_CUDA(cudaStreamSynchronize(stream));
}

/// Whether element i is i + first.
bool counts_up(const int* device, cudaStream_t stream, int first = 0) {
  std::vector<int> found(count), expected(count);
  std::iota(expected.begin(), expected.end(), first);
  CHECK_CUDA(cudaMemcpyAsync(found.data(), device, count * sizeof(int), cudaMemcpyDefault, stream));
  CHECK_CUDA(cudaStreamSynchronize(stream));
  return found == expected;
}

void rmms_vector_and_policy_use_the_installed_resource(cudaStream_t stream) {
  const weir::statistics_adaptor counted(weir::limit_adaptor(weir::device_pool(), 64 * MIB));
  weir::install_in_rmm(counted);
  {
    rmm::device_uvector<int> numbers(count, stream);
    CHECK(counted.counters().total_blocks == 1 && is_aligned(numbers.data(), 256));
    upload(numbers.data(), shuffled(), stream);
    thrust::sort(rmm::exec_policy(stream), numbers.data(), numbers.data() + count);
    CHECK(counted.counters().total_blocks > 1);
    numbers.resize(2 * count + 1, stream);
    CHECK(counts_up(numbers.data(), stream));
    CHECK_THROWS(rmm::out_of_memory, "limit", rmm::device_uvector<char>(65 * MIB, stream));
  }
  CHECK_EQUAL(counted.counters().live_bytes, 0);
  CHECK_CUDA(cudaGetLastError());
}

__attribute__((noinline)) rmm::device_uvector<int> migrated(cudaStream_t stream,
                                                            weir::device_resource_ref mr) {
  rmm::device_uvector<int> numbers(count, stream, mr);
  upload(numbers.data(), shuffled(), stream);
  thrust::sort(rmm::exec_policy(stream, mr), numbers.data(), numbers.data() + count);
  return numbers;
}

void rmms_vector_outlives_the_ref_that_it_was_given(cudaStream_t stream) {
  const weir::device_pool first, second;
  {
    const auto from_first = migrated(stream, first), from_second = migrated(stream, second);
    CHECK(counts_up(from_first.data(), stream) && counts_up(from_second.data(), stream));
    CHECK_EQUAL(first.statistics().live_bytes, count * sizeof(int));
  }
  CHECK(first.statistics().live_bytes == 0 && second.statistics().live_bytes == 0);
}

void thrust_sorts_and_reduces_with_weirs_policies(cudaStream_t stream) {
  const weir::statistics_adaptor counted{weir::device_pool()};
  {
    weir::device_vector<int> numbers(count, weir::thrust_allocator<int>(nullptr, counted));
    CHECK_CUDA(cudaDeviceSynchronize());
    int* data = numbers.data().get();
    upload(data, shuffled(), stream);
    thrust::sort(weir::exec_policy(stream, counted), data, data + count);
    CHECK(counts_up(data, stream) && counted.counters().total_blocks > 1);
    CHECK_EQUAL(thrust::reduce(weir::exec_policy_nosync(stream, counted), data, data + 100), 4950);

    weir::device_vector<int> elsewhere(3);
    elsewhere = std::move(numbers);
    numbers = elsewhere;
    CHECK_EQUAL(static_cast<int>(numbers[7]), 7);
  }
  CHECK_EQUAL(counted.counters().live_bytes, 0);
}

void cub_scans_with_scratch(cudaStream_t stream) {
  const weir::device_pool pool;
  weir::buffer<int> ones(stream, pool, count), sums(stream, pool, count);
  ones.fill(1);
  weir::scratch_pool scratch(pool);
  CHECK_CUDA(scratch.run(stream, [&](void* storage, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, ones.data(), sums.data(), count, stream);
  }));
  CHECK(counts_up(sums.data(), stream, 1) && scratch.size() > 0);
}

void a_pool_over_rmms_resource_is_usable_at_once(cudaStream_t stream) {
  const weir::slab_pool pool(std::make_shared<rmm::mr::cuda_async_memory_resource>());
  const Block block{pool.allocate(stream, 16 * MIB), 16 * MIB};
  fill(stream, block, 5);
  verify(stream, block, 5);
  pool.deallocate(stream, block.pointer, block.bytes);
  CHECK_EQUAL(take_wrong_words(), 0);
}

#if CCCL_VERSION >= 3002000
void cuda_buffer_owns_a_handle_or_a_ref(cudaStream_t stream) {
  using cccl_buffer = cuda::buffer<int, cuda::mr::device_accessible>;
  std::optional<weir::buffer_resource> br(weir::device_pool{});
  const weir::statistics_adaptor counted{weir::device_pool()};
  cccl_buffer from_handle(stream, counted, count, cuda::no_init);
  cccl_buffer from_ref(stream, br->device_mr(), count, cuda::no_init);
  CHECK_EQUAL(counted.counters().live_bytes, count * sizeof(int));
  CHECK_EQUAL(br->balance(weir::memory_type::device).live, count * sizeof(int));
  cuda::mr::any_resource<cuda::mr::device_accessible> moved_in = weir::device_pool();
  cccl_buffer from_any(stream, moved_in, count, cuda::no_init);
  br.reset();
  for (int* data : {from_handle.data(), from_ref.data(), from_any.data()}) {
    fill(stream, {data, count * sizeof(int)}, 3);
    verify(stream, {data, count * sizeof(int)}, 3);
  }
  CHECK_EQUAL(take_wrong_words(), 0);
}
#endif

}  // namespace

int main() {
  skip_without_gpu();
  const Stream stream;
  RUN(rmms_vector_and_policy_use_the_installed_resource(stream));
  RUN(rmms_vector_outlives_the_ref_that_it_was_given(stream));
  RUN(thrust_sorts_and_reduces_with_weirs_policies(stream));
  RUN(cub_scans_with_scratch(stream));
  RUN(a_pool_over_rmms_resource_is_usable_at_once(stream));
#if CCCL_VERSION >= 3002000
  RUN(cuda_buffer_owns_a_handle_or_a_ref(stream));
#endif
}
