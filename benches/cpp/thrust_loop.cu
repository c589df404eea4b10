// Small sorts and reductions, end to end, on Weir beside RMM's pool and cudaMallocAsync.
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <random>
#include <rmm/cuda_stream.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/exec_policy.hpp>
#include <rmm/mr/cuda_async_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <vector>
#include <weir/rmm.hpp>
#include <weir/thrust.hpp>

namespace {

// A machine's speed drifts by more than the contenders differ, so their turns are short and many.
constexpr int steps = 10;
constexpr int rounds = 801;

/// One step, given its vector and policy: copy the keys in, sort them, and sum the lower half.
template <class Vector, class Policy>
void step(Vector keys, const Policy& policy, const unsigned* source, cudaStream_t stream) {
  const auto count = static_cast<unsigned>(keys.size()), half = count / 2;
  cudaMemcpyAsync(keys.data(), source, count * sizeof(unsigned), cudaMemcpyDeviceToDevice, stream);
  thrust::sort(policy, keys.data(), keys.data() + count);
  if (thrust::reduce(policy, keys.data(), keys.data() + half) != half / 2 * (half - 1)) {
    std::fprintf(stderr, "the sum is wrong\n");
    std::exit(1);
  }
}

double microseconds_per_step(const std::function<void()>& body) {
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; done < steps; ++done) body();
  cudaDeviceSynchronize();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return time.count() / steps;
}

}  // namespace

int main() {
  const rmm::cuda_stream owner(rmm::cuda_stream::flags::non_blocking);
  const cudaStream_t stream = owner.value();
  const weir::device_pool pool;
  weir::rmm_resource pool_for_rmm(pool);
  rmm::mr::pool_memory_resource rmm_pool(rmm::mr::cuda_memory_resource(), std::size_t{1} << 30);
  rmm::mr::cuda_async_memory_resource driver_pool;

  std::printf(
      "| Keys | Weir, us a step | Weir under RMM's types | RMM pool | cudaMallocAsync "
      "| No slower than either |\n|---|---|---|---|---|---|\n");
  for (const unsigned count : {1'000U, 10'000U, 100'000U}) {
    std::vector<unsigned> shuffled(count);
    std::iota(shuffled.begin(), shuffled.end(), 0U);
    std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937(1));
    weir::buffer<unsigned> source(stream, weir::device_resource(), count);
    source.write(shuffled.data(), count);

    const auto under_rmm = [&](rmm::device_async_resource_ref resource) {
      return [&, resource] {
        step(rmm::device_uvector<unsigned>(count, stream, resource),
             rmm::exec_policy_nosync(stream, resource), source.data(), stream);
      };
    };
    const std::vector<std::function<void()>> contenders = {
        [&] {
          step(weir::buffer<unsigned>(stream, pool, count), weir::exec_policy_nosync(stream, pool),
               source.data(), stream);
        },
        under_rmm(pool_for_rmm), under_rmm(rmm_pool), under_rmm(driver_pool)};

    // Each round takes them in another order. The first only warms up.
    std::vector<std::vector<double>> times(contenders.size());
    for (int round = 0; round <= rounds; ++round) {
      for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
        const std::size_t which = (round + turn) % contenders.size();
        const double time = microseconds_per_step(contenders[which]);
        if (round > 0) times[which].push_back(time);
      }
    }
    std::vector<double> medians;
    for (auto& series : times) {
      std::sort(series.begin(), series.end());
      medians.push_back(series[rounds / 2]);
    }
    std::printf("| %u | %.2f | %.2f | %.2f | %.2f | %s |\n", count, medians[0], medians[1],
                medians[2], medians[3],
                medians[0] <= std::min(medians[2], medians[3]) ? "met" : "missed");
  }
}
