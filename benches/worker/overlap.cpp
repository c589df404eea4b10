// A job larger than its device limit, beside its kernels alone and its copies alone.
#include "budget.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

constexpr std::size_t kPasses = 2;
constexpr std::size_t kAhead = 4;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = Clock::now();
  work();
  return nanoseconds(Clock::now() - start) / 1e9;
}

// At every step of the job one buffer leaves the device and one arrives.
double copies_alone(std::size_t steps, std::size_t each) {
  const OwnedStream in, out;
  char* device = nullptr;
  char* host = nullptr;
  driver("cuMemAlloc_v2", &device, 2 * each);
  driver("cuMemHostAlloc", &host, 2 * each, 0U);
  const auto copy = [&](std::size_t count) {
    for (std::size_t step = 0; step < count; ++step) {
      driver("cuMemcpyAsync", device, host, each, in.get());
      driver("cuMemcpyAsync", host + each, device + each, each, out.get());
    }
    in.synchronize();
    out.synchronize();
  };
  copy(1);
  const double seconds = seconds_of([&] { copy(steps); });
  driver("cuMemFree_v2", device);
  driver("cuMemFreeHost", host);
  return seconds;
}

double kernels_alone(std::size_t steps, std::size_t each, std::uint64_t delay_ns) {
  const OwnedStream stream;
  char* data = nullptr;
  driver("cuMemAlloc_v2", &data, each);
  launch_pattern(KIT_FILL, stream, data, each, 0, 0);
  stream.synchronize();
  const double seconds = seconds_of([&] {
    for (std::uint32_t step = 0; step < steps; ++step) process(stream, data, each, step, delay_ns);
    stream.synchronize();
  });
  driver("cuMemFree_v2", data);
  return seconds;
}

}  // namespace

Figures measure_overlap(const Request& request) {
  const std::size_t total = request.number("bytes");
  const std::size_t each = request.number("each");
  const std::size_t limit = request.number("limit");
  const std::size_t steps = kPasses * total / each;
  kit_init();
  const double copies = copies_alone(steps, each);
  const double padding = std::max(0.0, copies - kernels_alone(steps, each, 0));
  const auto delay_ns = static_cast<std::uint64_t>(padding * 1e9 / steps);

  const OwnedStream stream;
  const weir::device_pool pool;
  const auto br = weir::buffer_resource::from_options(
      pool, {{"spill_device_limit", std::to_string(limit)},
             {"pinned_memory", "on"},
             {"pinned_initial_pool_size", std::to_string(total + 2 * kAhead * each)}});
  Table table(br, stream, total / each, each);
  const auto job = [&](std::size_t ahead) {
    return seconds_of([&] {
      for (std::size_t step = 0, next = 0; step < steps; ++step) {
        while (ahead > 0 && next <= step + ahead && next < steps) table[next++].prefetch();
        table.process(step, table[step].acquire(ref_of(stream)).data(), stream, delay_ns);
      }
      stream.synchronize();
    });
  };
  Figures figures = {{"copies_s", copies},
                     {"kernels_s", kernels_alone(steps, each, delay_ns)},
                     {"prefetching_s", job(kAhead)}};
  figures["peak_held_bytes"] = static_cast<double>(pool.statistics().peak_held_bytes);
  figures["plain_s"] = job(0);
  require_right_words();
  return figures;
}

}  // namespace bench
