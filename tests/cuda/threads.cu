// Threads share a tight pool. They pass blocks to each other, replace their streams and trim, while
// kernels verify every block. An argument gives the seconds to run.
#include <atomic>
#include <chrono>
#include <cmath>
#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "kernels.cuh"
#include "resources.h"

constexpr unsigned kThreads = 16;
constexpr size_t kLimit = 192 * MIB;
constexpr size_t kLargest = 24 * MIB;
constexpr size_t kWaitingParcels = 24;

using Clock = std::chrono::steady_clock;

struct Parcel {
  Block block;
  unsigned seed;
  cudaEvent_t written;
};

class Exchange {
 public:
  explicit Exchange(weir_resource_ref pool) : pool_(pool) {}

  void work(unsigned thread, Clock::time_point deadline) {
    std::mt19937 random(thread);
    std::uniform_real_distribution<double> exponent(std::log(4.0), std::log(1.0 * kLargest));
    std::optional<Stream> stream(std::in_place);
    while (Clock::now() < deadline) {
      if (random() % 50 == 0) stream.emplace();
      if (random() % 2000 == 0) {
        size_t released = 0;
        CHECK_OK(weir_pool_trim(pool_, 0, &released));
      }
      const bool sent = send(*stream, static_cast<size_t>(std::exp(exponent(random))), random());
      if (random() % 8 == 0) stall(*stream, 100);
      receive(*stream, sent ? kWaitingParcels : 0);
      // Without this the host would run far ahead of the GPU.
      if (random() % 32 == 0) CHECK_CUDA(cudaStreamSynchronize(*stream));
    }
    while (receive(*stream, 0)) {
    }
  }

  std::atomic<size_t> verified{0};

 private:
  bool send(cudaStream_t stream, size_t bytes, unsigned seed) {
    Parcel parcel{{nullptr, bytes}, seed, nullptr};
    const weir_status status = weir_allocate(pool_, stream, bytes, 0, &parcel.block.pointer);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) return false;
    CHECK_OK(status);
    fill(stream, parcel.block, seed);
    CHECK_CUDA(cudaEventCreateWithFlags(&parcel.written, cudaEventDisableTiming));
    CHECK_CUDA(cudaEventRecord(parcel.written, stream));
    const std::lock_guard lock(mutex_);
    parcels_.push_back(parcel);
    return true;
  }

  bool receive(cudaStream_t stream, size_t leave) {
    std::unique_lock lock(mutex_);
    if (parcels_.size() <= leave) return false;
    const Parcel parcel = parcels_.front();
    parcels_.pop_front();
    lock.unlock();
    CHECK_CUDA(cudaStreamWaitEvent(stream, parcel.written));
    CHECK_CUDA(cudaEventDestroy(parcel.written));
    verify(stream, parcel.block, parcel.seed);
    deallocate(pool_, stream, parcel.block);
    ++verified;
    return true;
  }

  weir_resource_ref pool_;
  std::mutex mutex_;
  std::deque<Parcel> parcels_;
};

static void no_block_is_overwritten(weir_backing backing, double seconds) {
  const Owner pool = own(make_pool(kLimit, backing, false));
  Exchange exchange(borrow(pool));
  const auto deadline = Clock::now() + std::chrono::milliseconds(std::lround(seconds * 1000));
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < kThreads; ++i) {
    threads.emplace_back(&Exchange::work, &exchange, i, deadline);
  }
  for (std::thread& thread : threads) thread.join();

  const weir_pool_statistics statistics = statistics_of(borrow(pool));
  printf("  %zu blocks verified, %zu MiB remapped\n", exchange.verified.load(),
         statistics.remapped_bytes / MIB);
  CHECK_EQUAL(take_wrong_words(), 0);
  CHECK(exchange.verified > kThreads);
  CHECK_EQUAL(statistics.live_bytes, 0);
  CHECK(statistics.peak_held_bytes <= kLimit);
}

int main(int count, char** arguments) {
  skip_without_gpu();
  const double seconds = count > 1 ? atof(arguments[1]) : 3;
  RUN(no_block_is_overwritten(WEIR_BACKING_MAPPED, seconds * 0.75));
  RUN(no_block_is_overwritten(WEIR_BACKING_SLABS, seconds * 0.25));
}
