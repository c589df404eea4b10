// Spills buffers to the disk and brings them back, beside plain direct I/O in the same directory.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <future>

#include "budget.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

constexpr int kRounds = 3;
constexpr std::size_t kInFlight = 16 * MiB;

void require(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::runtime_error(what + ": " + std::strerror(errno));
}

// A new file, read and written with direct I/O from memory on huge pages.
class PlainFile {
 public:
  PlainFile(const std::string& directory, std::size_t bytes)
      : bytes_(bytes), file_(open(directory.c_str(), O_TMPFILE | O_RDWR | O_DIRECT, 0600)) {
    require(file_ >= 0, "no direct I/O in " + directory);
    require(posix_fallocate(file_, 0, static_cast<off_t>(bytes)) == 0, "no room in " + directory);
    madvise(memory_.get(), kInFlight, MADV_HUGEPAGE);
    for (std::size_t i = 0; i < kInFlight; ++i) memory_.get()[i] = static_cast<char>(i * i >> 7);
  }
  PlainFile(const PlainFile&) = delete;
  ~PlainFile() { close(file_); }

  template <class Transfer>
  void sweep(Transfer transfer, std::size_t threads) const {
    const std::size_t piece = kInFlight / threads;
    const auto work = [&](std::size_t first) {
      for (std::size_t at = first; at < bytes_; at += kInFlight) {
        const auto moved = transfer(file_, memory_.get() + first, piece, static_cast<off_t>(at));
        require(moved == static_cast<ssize_t>(piece), "direct I/O failed");
      }
    };
    std::vector<std::future<void>> workers;
    for (std::size_t i = 0; i < threads; ++i) {
      workers.push_back(std::async(std::launch::async, work, i * piece));
    }
    for (auto& worker : workers) worker.get();
  }

 private:
  std::size_t bytes_;
  int file_;
  std::unique_ptr<char, decltype(&std::free)> memory_{
      static_cast<char*>(std::aligned_alloc(2 * MiB, kInFlight)), std::free};
};

double page_cache_bytes() {
  std::ifstream figures("/proc/meminfo");
  std::string word;
  while (figures >> word && word != "Cached:") continue;
  double kib = 0;
  figures >> kib;
  return kib * 1024;
}

}  // namespace

// With `hosted`, the buffers reach the disk from pinned memory, and otherwise from the device.
Figures measure_disk(const Request& request) {
  const std::size_t total = request.number("bytes");
  const std::size_t each = request.number("each");
  const std::size_t hosted = request.number("hosted") != 0 ? each : 0;
  const std::string& directory = request.values.at("directory");
  const OwnedStream stream;

  std::map<std::string, std::vector<double>> rates;
  const auto time = [&](const std::string& name, const auto& work) {
    const auto start = Clock::now();
    work();
    rates[name].push_back(static_cast<double>(total) / nanoseconds(Clock::now() - start));
  };
  double cached = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (const std::size_t threads : {1, 8}) {
      const PlainFile plain(directory, total);
      time("write" + std::to_string(threads), [&] { plain.sweep(pwrite, threads); });
      time("read" + std::to_string(threads), [&] { plain.sweep(pread, threads); });
    }
    // Its file is new in each round, as the plain one is.
    const auto br = weir::buffer_resource::from_options(
        weir::device_pool(), {{"spill_directory", directory},
                              {"spill_host_limit", std::to_string(hosted)},
                              {"pinned_memory", "on"},
                              {"pinned_initial_pool_size", std::to_string(hosted)}});
    Table table(br, stream, (total + hosted) / each, each);
    const double cached_before = page_cache_bytes();
    time("spill", [&] { br.spill(total + hosted); });
    if (static_cast<std::size_t>(br.disk_balance().live) != total) {
      throw std::runtime_error("not every buffer reached the disk");
    }
    cached = std::max(cached, page_cache_bytes() - cached_before);
    time("restore", [&] {
      for (std::size_t i = 0; i < table.size(); ++i) {
        table.process(i, table[i].acquire(ref_of(stream)).data(), stream, 0);
      }
      stream.synchronize();
    });
  }
  require_right_words();

  const auto median = [&](const char* name) {
    std::ranges::sort(rates[name]);
    return rates[name][kRounds / 2];
  };
  return {{"plain_write_gb_s", std::max(median("write1"), median("write8"))},
          {"plain_read_gb_s", std::max(median("read1"), median("read8"))},
          {"spill_gb_s", median("spill")},
          {"restore_gb_s", median("restore")},
          {"page_cache_bytes", cached}};
}

}  // namespace bench
