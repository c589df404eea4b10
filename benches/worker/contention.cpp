// The wait for a spillable buffer when many threads share a small device limit.
#include <future>
#include <mutex>
#include <random>

#include "budget.hpp"
#include "measurement.hpp"

namespace bench {

Figures measure_contention(const Request& request) {
  constexpr std::size_t kBuffers = 400, kBytes = 64 << 10, kMeanKernelNs = 200'000;
  const std::size_t threads = request.number("threads");
  const auto br = weir::buffer_resource::from_options(
      weir::device_pool(), {{"spill_device_limit", std::to_string(threads * kBytes)},
                            {"pinned_memory", request.values.at("pinned")}});
  Table table(br, OwnedStream(), kBuffers, kBytes);
  std::vector<std::mutex> turns(kBuffers);
  const auto end = Clock::now() + std::chrono::milliseconds(request.number("ms"));

  const auto work = [&](std::size_t seed) {
    enter_context();
    const OwnedStream stream;
    std::mt19937_64 random(seed);
    std::vector<double> waits;
    while (waits.empty() || Clock::now() < end) {
      const std::size_t i = random() % kBuffers;
      const std::unique_lock turn(turns[i], std::try_to_lock);
      if (!turn) continue;
      const auto start = Clock::now();
      const auto held = table[i].acquire(ref_of(stream));
      waits.push_back(nanoseconds(Clock::now() - start) / 1e6);
      table.process(i, held.data(), stream, random() % (2 * kMeanKernelNs));
    }
    return waits;
  };
  std::vector<std::future<std::vector<double>>> workers;
  for (std::size_t i = 0; i < threads; ++i) {
    workers.push_back(std::async(std::launch::async, work, i));
  }
  std::vector<double> waits;
  for (auto& worker : workers) std::ranges::copy(worker.get(), std::back_inserter(waits));
  require_right_words();
  std::ranges::sort(waits);
  return {{"acquires", static_cast<double>(waits.size())},
          {"median_ms", waits[waits.size() / 2]},
          {"longest_ms", waits.back()}};
}

}  // namespace bench
