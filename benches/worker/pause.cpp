// Pauses and resumes a pool, beside plain pinned copies of the same bytes.
#include <thread>

#include "budget.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

constexpr int kRounds = 3;
// Long enough for the driver to finish with the pages that a pause has released.
constexpr int kRestMs = 200;

class Timings {
 public:
  template <class Work>
  void take(const std::string& name, const Work& work) {
    const auto start = Clock::now();
    work();
    all_[name].push_back(nanoseconds(Clock::now() - start) / 1e6);
  }

  Figures medians() {
    Figures figures;
    for (auto& [name, times] : all_) {
      std::ranges::sort(times);
      figures[name] = times[times.size() / 2];
    }
    return figures;
  }

 private:
  std::map<std::string, std::vector<double>> all_;
};

void time_plain_copies(Timings& timings, const OwnedStream& stream, std::size_t bytes) {
  const weir::stream_ref on = ref_of(stream);
  weir::buffer<char> device(on, weir::device_resource(), bytes);
  weir::buffer<char> host(on, weir::pinned_pool(), bytes);
  const auto copy = [&](char* to, const char* from) {
    driver("cuMemcpyAsync", to, from, bytes, stream.get());
    stream.synchronize();
  };
  for (int round = 0; round < kRounds; ++round) {
    timings.take("copy_out_ms", [&] { copy(host.data(), device.data()); });
    timings.take("copy_in_ms", [&] { copy(device.data(), host.data()); });
  }
}

}  // namespace

Figures measure_pause(const Request& request) {
  const std::size_t total = request.number("bytes");
  const std::size_t each = request.number("each");
  const OwnedStream stream;
  weir::pool_properties properties;
  if (const std::size_t size = request.number("page_size")) properties.page_size = size;
  const weir::device_pool pool(properties);
  std::vector<weir::buffer<char>> blocks;
  while (blocks.size() < total / each) blocks.emplace_back(ref_of(stream), pool, each);

  kit_init();
  const auto on_each = [&](int kernel) {
    std::uint32_t seed = 0;
    for (auto& block : blocks) launch_pattern(kernel, stream, block.data(), each, ++seed, 0);
    stream.synchronize();
  };
  Timings timings;
  const auto rounds = [&](const std::string& prefix, const auto& pause, int rest_ms = 0) {
    for (int round = 0; round < kRounds; ++round) {
      timings.take(prefix + "pause_ms", pause);
      std::this_thread::sleep_for(std::chrono::milliseconds(rest_ms));
      timings.take(prefix + "resume_ms", [&] { pool.resume(); });
    }
  };
  const std::string& to = request.values.at("to");
  on_each(KIT_FILL);
  if (to == "discard") {
    rounds("", [&] { pool.pause(weir::pause_to::discard); });
    on_each(KIT_FILL);
  } else if (to == "disk") {
    rounds("", [&] { pool.pause(weir::pause_to::disk, request.values.at("directory")); });
  } else {
    time_plain_copies(timings, stream, total);
    rounds("first_", [&] { pool.pause(); });
    const auto keeping = [&] { pool.pause(weir::pause_to::host, weir::keep_host_memory::yes); };
    keeping();
    pool.resume();
    rounds("", keeping);
    rounds("later_", keeping, kRestMs);
  }
  on_each(KIT_CHECK);
  require_right_words();
  return timings.medians();
}

}  // namespace bench
