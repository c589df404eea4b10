// Spills buffers to pinned memory and restores them, beside plain copies of the same sizes.
#include <weir/weir.h>

#include <algorithm>
#include <vector>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

constexpr int kRounds = 5;

void check(weir_status status) {
  if (status != WEIR_OK) throw std::runtime_error(weir_last_error_message());
}

weir_buffer_resource* make_buffer_resource() {
  const char* key = "pinned_memory";
  const char* value = "on";
  weir_any_resource* pool = nullptr;
  weir_buffer_resource* br = nullptr;
  check(weir_device_pool_create(nullptr, &pool));
  check(weir_buffer_resource_from_options(weir_any_resource_ref(pool), &key, &value, 1, &br));
  weir_any_resource_release(pool);
  return br;
}

}  // namespace

Figures measure_spill(const Request& request) {
  const std::size_t total = request.number("bytes");
  const std::size_t each = request.number("each");
  const OwnedStream stream;
  weir_buffer_resource* br = make_buffer_resource();
  std::vector<weir_spillable*> buffers(total / each);
  for (weir_spillable*& spillable : buffers) {
    weir_buffer* buffer = nullptr;
    check(weir_buffer_create(weir_buffer_resource_device_ref(br), stream.get(), each, 0, &buffer));
    check(weir_spillable_create(buffer, &spillable));
  }
  char* device = nullptr;
  char* host = nullptr;
  driver("cuMemAlloc_v2", &device, total);
  driver("cuMemHostAlloc", &host, total, 0U);

  std::map<std::string, std::vector<double>> rates;
  const auto time = [&](const char* name, const auto& work) {
    const auto start = Clock::now();
    work();
    stream.synchronize();
    rates[name].push_back(total / nanoseconds(Clock::now() - start));
  };
  const auto copy = [&](char* to, const char* from) {
    for (std::size_t at = 0; at < total; at += each) {
      driver("cuMemcpyAsync", to + at, from + at, each, stream.get());
    }
  };
  for (int round = 0; round < kRounds; ++round) {
    time("plain_from_device_gb_s", [&] { copy(host, device); });
    time("spill_gb_s", [&] {
      std::size_t freed = 0;
      check(weir_buffer_resource_spill(br, total, &freed));
      if (freed != total) throw std::runtime_error("not every buffer was spilled");
    });
    time("plain_to_device_gb_s", [&] { copy(device, host); });
    time("restore_gb_s", [&] {
      for (weir_spillable* spillable : buffers) {
        void* data = nullptr;
        check(weir_spillable_acquire(spillable, stream.get(), &data));
        check(weir_spillable_give_back(spillable, stream.get()));
      }
    });
  }

  Figures figures = {{"first_spill_gb_s", rates["spill_gb_s"].front()}};
  for (auto& [name, rounds] : rates) {
    std::ranges::sort(rounds);
    figures[name] = rounds[kRounds / 2];
  }
  driver("cuMemFree_v2", device);
  driver("cuMemFreeHost", host);
  for (weir_spillable* spillable : buffers) weir_spillable_destroy(spillable);
  weir_buffer_resource_release(br);
  return figures;
}

}  // namespace bench
