// Shares one block, and has a second worker open and close it.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <vector>
#include <weir/weir.hpp>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

constexpr int kRounds = 3;
constexpr unsigned kMark = 0x5eed;
using Words = std::array<std::size_t, sizeof(weir::share_handle) / sizeof(std::size_t)>;

double median_ms(std::vector<Clock::duration> times) {
  std::ranges::sort(times);
  return nanoseconds(times[times.size() / 2]) / 1e6;
}

// The second worker's figures, from its line of JSON.
Figures open_elsewhere(const weir::share_handle& handle) {
  std::string command = "echo open";
  int index = 0;
  for (const std::size_t word : std::bit_cast<Words>(handle)) {
    command += " word" + std::to_string(index++) + "=" + std::to_string(word);
  }
  command += " | /proc/" + std::to_string(getpid()) + "/exe";
  FILE* const output = popen(command.c_str(), "r");
  if (output == nullptr) throw std::runtime_error("the importer could not be started");
  Figures figures;
  const int found = std::fscanf(output, "%*[^\n] {\"close_ms\": %lf, \"open_ms\": %lf}",
                                &figures["close_ms"], &figures["open_ms"]);
  if (pclose(output) != 0 || found != 2) throw std::runtime_error("the importer failed");
  return figures;
}

}  // namespace

Figures measure_share(const Request& request) {
  const std::size_t bytes = request.number("bytes");
  weir::pool_properties properties;
  properties.page_size = request.number("page_size");
  if (request.number("slabs") != 0) properties.backing = weir::backing::slabs;
  const weir::device_pool pool(properties);
  const OwnedStream stream;
  weir::buffer<unsigned> block(static_cast<weir_stream>(stream.get()), pool,
                               bytes / sizeof(unsigned));
  block.write(&kMark, 1, block.size() - 1);
  block.wait();
  Figures figures = open_elsewhere(block.share());
  figures["bytes"] = static_cast<double>(bytes);
  return figures;
}

Figures measure_open(const Request& request) {
  Words words{};
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] = request.number("word" + std::to_string(i));
  }
  const OwnedStream stream;
  std::vector<Clock::duration> opens, closes;
  for (int round = 0; round < kRounds; ++round) {
    auto start = Clock::now();
    weir::shared_memory memory(std::bit_cast<weir::share_handle>(words));
    opens.push_back(Clock::now() - start);

    unsigned last = 0;
    const char* const end = static_cast<const char*>(memory.data()) + memory.size();
    driver("cuMemcpyAsync", &last, end - sizeof last, sizeof last, stream.get());
    stream.synchronize();
    if (last != kMark) throw std::runtime_error("the importer read a wrong word");

    start = Clock::now();
    memory.close();
    closes.push_back(Clock::now() - start);
  }
  return {{"open_ms", median_ms(opens)}, {"close_ms", median_ms(closes)}};
}

}  // namespace bench
