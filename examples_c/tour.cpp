// The C++ layer: typed handles, buffers, a resource of your own, and a budget.
#include <atomic>
#include <cstdio>
#include <vector>
#include <weir/weir.hpp>

// Takes any stream-ordered resource of device memory, and nothing else.
static weir::buffer<float> ones(weir::stream_ref stream, weir::device_resource_ref resource) {
  weir::buffer<float> result(stream, resource, 1000);
  result.fill(1.0F);
  return result;
}

static bool pools_and_adaptors(weir::stream_ref stream) {
  weir::pool_properties properties;
  properties.max_size = 256 << 20;
  const weir::statistics_adaptor counted{weir::device_pool(properties)};

  const weir::buffer<float> device = ones(stream, counted);
  const std::vector<float> host = device.to_vector();
  return host.back() == 1.0F && counted.counters().live_bytes == 4000;
}

struct memory_tier {
  using value_type = int;
  static constexpr const char* name = "example.tier";
};

struct counting_resource : weir::sync_from_async<counting_resource> {
  weir::device_pool pool;
  std::atomic<int> calls{0};

  void* allocate(weir::stream_ref stream, std::size_t bytes, std::size_t alignment) {
    ++calls;
    return pool.allocate(stream, bytes, alignment);
  }
  void deallocate(weir::stream_ref stream, void* ptr, std::size_t bytes, std::size_t alignment) {
    pool.deallocate(stream, ptr, bytes, alignment);
  }

  friend void get_property(const counting_resource&, weir::device_accessible) {}
  friend int get_property(const counting_resource&, memory_tier) { return 2; }
};

static bool properties(weir::stream_ref stream) {
  counting_resource mine;
  const weir::resource_ref<weir::device_accessible, memory_tier> full = mine;
  const weir::device_resource_ref narrow = full;
  const auto wide = weir::resource_cast<weir::resource_ref<memory_tier>>(narrow);
  const int tier = get_property(wide, memory_tier{});

  return ones(stream, narrow).size() == 1000 && mine.calls == 1 && tier == 2;
}

static bool host_containers() {
  const weir::pinned_pool pinned;
  const std::vector<int, weir::allocator<int>> staging(1024, pinned);
  return pinned.statistics().live_bytes == 4096;
}

static bool budget(weir::stream_ref stream) {
  const auto br = weir::buffer_resource::from_options(
      weir::device_pool(), {{"spill_device_limit", "1 MiB"}, {"pinned_memory", "on"}});

  const weir::spillable table(ones(stream, br.device_mr()));
  const auto room = br.reserve_and_spill(1 << 20, weir::allow_overbooking::no);
  return table.memory_type() == weir::memory_type::pinned_host;
}

int main() {
  const weir::stream_ref stream;
  const bool right =
      pools_and_adaptors(stream) && properties(stream) && host_containers() && budget(stream);
  std::puts(right ? "every part of the tour gave the expected result" : "a result was wrong");
  return right ? 0 : 1;
}
