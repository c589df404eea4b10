// Obtains `bytes` of pinned memory from an empty allocator, then copies to and from it.
#include <algorithm>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

// The best of three copies, in GB/s.
double bandwidth(const OwnedStream& stream, void* to, const void* from, std::size_t bytes) {
  double best = 0;
  for (int round = 0; round < 3; ++round) {
    const auto start = Clock::now();
    driver("cuMemcpyAsync", to, from, bytes, stream.get());
    stream.synchronize();
    best = std::max(best, bytes / nanoseconds(Clock::now() - start));
  }
  return best;
}

}  // namespace

Figures measure_pinned(const Request& request) {
  const std::size_t bytes = request.number("bytes");
  const OwnedStream stream;
  const auto allocator = make_allocator(request.settings());

  const auto start = Clock::now();
  void* host = allocator->allocate(stream.get(), bytes);
  stream.synchronize();
  const double ms = nanoseconds(Clock::now() - start) / 1e6;
  if (host == nullptr) throw std::runtime_error("out of pinned memory");

  const std::size_t copied = std::min(bytes, GiB);
  void* device = nullptr;
  driver("cuMemAlloc_v2", &device, copied);
  const Figures figures = {{"ms", ms},
                           {"to_device_gb_s", bandwidth(stream, device, host, copied)},
                           {"from_device_gb_s", bandwidth(stream, host, device, copied)}};
  driver("cuMemFree_v2", device);
  allocator->deallocate(stream.get(), host, bytes);
  stream.synchronize();
  return figures;
}

}  // namespace bench
