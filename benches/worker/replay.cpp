// Replays a trace `passes` times on one stream, and times the last pass. With `move_every`, the
// work moves to a new stream after that many events and the old stream is destroyed.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

// As trace_files.py writes it. A size of zero frees the slot's block.
struct Event {
  std::uint64_t slot;
  std::uint64_t bytes;
};

struct Block {
  void* pointer = nullptr;
  std::size_t bytes = 0;
};

std::vector<Event> read_events(const std::string& path) {
  std::vector<Event> events(std::filesystem::file_size(path) / sizeof(Event));
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(events.data()),
            static_cast<std::streamsize>(events.size() * sizeof(Event)));
  if (!file || events.empty()) throw std::runtime_error("cannot read events from " + path);
  return events;
}

// False if the allocator ran out of memory.
bool run(Allocator& allocator, Stream stream, const Event* event, const Event* end, Block* blocks) {
  for (; event != end; ++event) {
    Block& block = blocks[event->slot];
    if (event->bytes == 0) {
      allocator.deallocate(stream, block.pointer, block.bytes);
      block.pointer = nullptr;
    } else {
      block = {allocator.allocate(stream, event->bytes), event->bytes};
      if (block.pointer == nullptr) return false;
    }
  }
  return true;
}

}  // namespace

Figures measure_replay(const Request& request) {
  const auto events = read_events(request.values.at("events"));
  const std::size_t stretch = request.number("move_every", events.size());
  std::vector<Block> blocks(std::ranges::max(events, {}, &Event::slot).slot + 1);
  auto stream = std::make_unique<OwnedStream>();
  const auto allocator = make_allocator(request.settings());

  const OnOneCore pinned;
  bool finished = true;
  Clock::duration elapsed{};
  for (std::size_t pass = request.number("passes", 1); pass > 0 && finished; --pass) {
    const auto start = Clock::now();
    for (std::size_t first = 0; first < events.size() && finished; first += stretch) {
      if (first > 0) stream = std::make_unique<OwnedStream>();
      const std::size_t last = std::min(first + stretch, events.size());
      finished = run(*allocator, stream->get(), &events[first], events.data() + last, &blocks[0]);
    }
    elapsed = Clock::now() - start;
    for (Block& block : blocks) {
      if (block.pointer != nullptr)
        allocator->deallocate(stream->get(), block.pointer, block.bytes);
      block = {};
    }
    stream->synchronize();
  }
  return {{"finished", finished},
          {"ns_per_event", nanoseconds(elapsed) / events.size()},
          {"peak_held_bytes", allocator->peak_held()}};
}

}  // namespace bench
