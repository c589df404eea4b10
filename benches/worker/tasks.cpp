// What very many streams cost, in memory and in time.
#include <algorithm>
#include <future>
#include <random>
#include <vector>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

void* take(Allocator& allocator, Stream stream, std::size_t bytes) {
  void* block = allocator.allocate(stream, bytes);
  if (block == nullptr) throw std::runtime_error("out of memory");
  return block;
}

void run_task(Allocator& allocator, Stream stream, std::size_t bytes, std::size_t frees) {
  while (frees-- > 0) allocator.deallocate(stream, take(allocator, stream, bytes), bytes);
  driver("cuStreamSynchronize", stream);
}

}  // namespace

// With `frees`, each task has a stream, or with `threads` a thread, on which it allocates and frees
// one block between half and one and a half times that often. Without, each stream keeps one block.
Figures measure_tasks(const Request& request) {
  const std::size_t tasks = request.number("tasks"), bytes = request.number("bytes");
  const std::size_t frees = request.number("frees");
  const std::vector<OwnedStream> keepers(frees == 0 ? tasks : 0);
  const auto allocator = make_allocator(request.settings());
  std::vector<void*> kept;
  for (const OwnedStream& stream : keepers) kept.push_back(take(*allocator, stream.get(), bytes));

  std::mt19937 random(1);
  for (std::size_t task = keepers.size(); task < tasks; ++task) {
    const std::size_t count = frees / 2 + random() % frees;
    if (request.number("threads") == 0) {
      run_task(*allocator, OwnedStream().get(), bytes, count);
      continue;
    }
    std::async(std::launch::async, [&] {
      enter_context();
      run_task(*allocator, reinterpret_cast<Stream>(2), bytes, count);  // the per-thread stream
    }).get();
  }
  const std::size_t held = allocator->peak_held();
  for (std::size_t i = 0; i < kept.size(); ++i) {
    allocator->deallocate(keepers[i].get(), kept[i], bytes);
  }
  return {{"peak_held_bytes", held}};
}

// Each stream in turn frees its one block and allocates it again.
Figures measure_rotation(const Request& request) {
  constexpr std::size_t kBytes = 1024, kStepsInRound = 163'840;
  const std::vector<OwnedStream> streams(request.number("streams"));
  const auto allocator = make_allocator(request.settings());
  const OnOneCore pinned;
  std::vector<void*> blocks(streams.size());
  std::vector<double> rounds(7);
  for (double& round : rounds) {
    const auto start = Clock::now();
    for (std::size_t step = 0; step < kStepsInRound; step += streams.size()) {
      for (std::size_t i = 0; i < streams.size(); ++i) {
        allocator->deallocate(streams[i].get(), blocks[i], kBytes);
        blocks[i] = take(*allocator, streams[i].get(), kBytes);
      }
    }
    round = nanoseconds(Clock::now() - start) / kStepsInRound;
  }
  for (std::size_t i = 0; i < streams.size(); ++i) {
    allocator->deallocate(streams[i].get(), blocks[i], kBytes);
  }
  std::ranges::sort(rounds);
  return {{"ns_per_step", rounds[rounds.size() / 2]}, {"peak_held_bytes", allocator->peak_held()}};
}

}  // namespace bench
