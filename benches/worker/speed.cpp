// Hold `live` blocks. Each step frees a random one and allocates another of log-uniform size.
#include <algorithm>
#include <barrier>
#include <cmath>
#include <future>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

constexpr std::size_t kPlanSteps = 1 << 18;  // a power of two; the plan repeats after this
constexpr std::size_t kStepsPerClockRead = 64;
constexpr std::size_t kMostSamples = 1 << 20;

// One thread's blocks and plan.
class Churn {
 public:
  Churn(Allocator& allocator, const Request& request, std::span<const OwnedStream> streams,
        unsigned seed)
      : allocator_(allocator) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> exponent(std::log(256.0),
                                                    std::log(request.number("largest")));
    const auto draw_size = [&] { return static_cast<std::uint32_t>(std::exp(exponent(random))); };
    const bool handoff = request.number("handoff") != 0;
    blocks_.resize(request.number("live"));
    for (std::size_t i = 0; i < kPlanSteps; ++i) {
      plan_.push_back({static_cast<std::uint32_t>(random() % blocks_.size()), draw_size()});
    }
    for (std::size_t i = 0; i < streams.size(); ++i) {
      turns_.push_back(handoff ? Turn{streams.back().get(), streams.front().get()}
                               : Turn{streams[i].get(), streams[i].get()});
    }
    if (request.number("null_stream") != 0) turns_ = {Turn{nullptr, nullptr}};
    for (Block& block : blocks_) fill(block, next_turn().allocate_on, draw_size());
  }

  void step() {
    const Step step = plan_[position_++ % kPlanSteps];
    const Turn turn = next_turn();
    Block& block = blocks_[step.block];
    allocator_.deallocate(turn.free_on, block.pointer, block.bytes);
    fill(block, turn.allocate_on, step.bytes);
  }

  std::size_t run_until(Clock::time_point deadline) {
    const std::size_t first = position_;
    do {
      for (std::size_t i = 0; i < kStepsPerClockRead; ++i) step();
    } while (Clock::now() < deadline);
    return position_ - first;
  }

  std::size_t run(std::size_t steps) {
    for (std::size_t i = 0; i < steps; ++i) step();
    return steps;
  }

  void time_each_step_until(Clock::time_point deadline, std::vector<float>& samples) {
    for (auto before = Clock::now(); samples.size() < samples.capacity();) {
      step();
      const auto after = Clock::now();
      samples.push_back(static_cast<float>(nanoseconds(after - before)));
      if (after >= deadline) break;
      before = after;
    }
  }

  std::size_t live_bytes() const {
    std::size_t total = 0;
    for (const Block& block : blocks_) total += block.bytes;
    return total;
  }

  void free_all() {
    if (allocator_.reclaims_live_blocks()) return;
    for (const Block& block : blocks_) {
      allocator_.deallocate(turns_[0].free_on, block.pointer, block.bytes);
    }
  }

 private:
  struct Block {
    void* pointer;
    std::size_t bytes;
  };
  struct Step {
    std::uint32_t block;
    std::uint32_t bytes;
  };
  struct Turn {
    Stream free_on;
    Stream allocate_on;
  };

  Turn next_turn() {
    if (++turn_ == turns_.size()) turn_ = 0;
    return turns_[turn_];
  }

  void fill(Block& block, Stream stream, std::size_t bytes) {
    block = {allocator_.allocate(stream, bytes), bytes};
    if (block.pointer == nullptr) throw std::runtime_error("out of memory");
  }

  Allocator& allocator_;
  std::vector<Turn> turns_;
  std::vector<Block> blocks_;
  std::vector<Step> plan_;
  std::size_t position_ = 0;
  std::size_t turn_ = 0;
};

constexpr int kRounds = 3;

struct Tally {
  std::size_t steps[kRounds] = {};
  Clock::duration elapsed[kRounds] = {};
  std::vector<float> samples;
  std::size_t live_bytes = 0;
};

// Threads start each round together, and rounds end by the clock, so a slow allocator costs no more
// time than a fast one. With `steps`, a round has that many, and there is no warm-up.
class Rounds {
 public:
  Rounds(Allocator& allocator, const Request& request, std::size_t threads)
      : allocator_(allocator),
        request_(request),
        length_(std::chrono::milliseconds(request.number("round_ms", 50))),
        samples_per_thread_(kMostSamples / threads),
        barrier_(static_cast<std::ptrdiff_t>(threads), MarkStart{&start_}) {}

  Tally take_part(std::span<const OwnedStream> streams, unsigned seed) {
    try {
      enter_context();
      Tally tally;
      tally.samples.resize(samples_per_thread_);  // faults the pages in before anything is timed
      tally.samples.clear();
      Churn churn(allocator_, request_, streams, seed);
      const std::size_t steps = request_.number("steps");
      if (steps == 0) churn.run_until(next_start() + 4 * length_);
      for (int round = 0; round < kRounds; ++round) {
        const auto start = next_start();
        tally.steps[round] = steps == 0 ? churn.run_until(start + length_) : churn.run(steps);
        tally.elapsed[round] = Clock::now() - start;
      }
      churn.time_each_step_until(next_start() + 2 * length_, tally.samples);
      next_start();
      tally.live_bytes = churn.live_bytes();
      churn.free_all();
      return tally;
    } catch (...) {
      barrier_.arrive_and_drop();
      throw;
    }
  }

 private:
  struct MarkStart {
    Clock::time_point* start;
    void operator()() const noexcept { *start = Clock::now(); }
  };

  Clock::time_point next_start() {
    barrier_.arrive_and_wait();
    return start_;
  }

  Allocator& allocator_;
  const Request& request_;
  Clock::duration length_;
  std::size_t samples_per_thread_;
  Clock::time_point start_;
  std::barrier<MarkStart> barrier_;
};

template <class T>
double quantile(std::vector<T>& values, double fraction) {
  const auto nth = values.begin() + static_cast<std::ptrdiff_t>(fraction * values.size());
  std::nth_element(values.begin(), nth, values.end());
  return *nth;
}

}  // namespace

Figures measure_speed(const Request& request) {
  const std::size_t threads = request.number("threads", 1);
  const std::size_t streams_each = request.number("streams", 1);
  // The streams outlive the allocator, because PyTorch keeps their handles.
  const std::vector<OwnedStream> streams(threads * streams_each);
  const auto allocator = make_allocator(request.settings());
  if (request.number("registered") != 0) {
    for (const OwnedStream& stream : streams) allocator->promise(stream.get());
  }
  Rounds rounds(*allocator, request, threads);
  std::optional<OnOneCore> pinned;  // a new thread inherits it
  if (threads == 1) pinned.emplace();
  std::vector<std::future<Tally>> running;
  for (unsigned i = 0; i < threads; ++i) {
    const auto own = std::span(streams).subspan(i * streams_each, streams_each);
    running.push_back(std::async(std::launch::async, &Rounds::take_part, &rounds, own, i + 1));
  }

  Tally total;
  for (auto& thread : running) {
    const Tally tally = thread.get();
    for (int round = 0; round < kRounds; ++round) {
      total.steps[round] += tally.steps[round];
      total.elapsed[round] = std::max(total.elapsed[round], tally.elapsed[round]);
    }
    total.samples.insert(total.samples.end(), tally.samples.begin(), tally.samples.end());
    total.live_bytes += tally.live_bytes;
  }
  driver("cuCtxSynchronize");

  std::vector<double> per_step;
  for (int round = 0; round < kRounds; ++round) {
    per_step.push_back(nanoseconds(total.elapsed[round]) * threads / total.steps[round]);
  }
  return {{"ns_per_step", quantile(per_step, 0.5)},
          {"p999_ns", quantile(total.samples, 0.999)},
          {"samples", total.samples.size()},
          {"live_bytes", total.live_bytes},
          {"peak_held_bytes", allocator->peak_held()}};
}

}  // namespace bench
