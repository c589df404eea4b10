// What the C++ layer adds to a call of the C ABI.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>
#include <weir/weir.hpp>

namespace {

constexpr std::size_t bytes = 1024;
constexpr int pairs = 20'000;
constexpr int rounds = 51;
constexpr double target_ns = 5;

__attribute__((noinline)) void in_c(weir_resource_ref resource, weir_stream stream) {
  for (int pair = 0; pair < pairs; ++pair) {
    void* block;
    if (weir_allocate(resource, stream, bytes, 256, &block) != WEIR_OK) std::abort();
    if (weir_deallocate(resource, stream, block, bytes, 256) != WEIR_OK) std::abort();
  }
}

// A function for each pair, so that no conversion or test is lifted out of the loop.
__attribute__((noinline)) void one_pair(weir::device_resource_ref resource, weir_stream stream) {
  resource.deallocate(stream, resource.allocate(stream, bytes), bytes);
}

template <class Resource>
__attribute__((noinline)) void in_cpp(Resource& resource, weir_stream stream) {
  for (int pair = 0; pair < pairs; ++pair) one_pair(resource, stream);
}

template <class Body>
double ns_per_call(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / (2 * pairs);
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

template <class Resource>
void compare(const char* name, Resource& resource, weir_stream stream) {
  const weir_resource_ref native = weir::device_resource_ref(resource).native_handle();
  std::vector<double> c, cpp, added;
  for (int round = 0; round < rounds; ++round) {
    c.push_back(ns_per_call([&] { in_c(native, stream); }));
    cpp.push_back(ns_per_call([&] { in_cpp(resource, stream); }));
    added.push_back(cpp.back() - c.back());
  }
  std::printf("| %s | %.1f | %.1f | %.1f | %s |\n", name, median(c), median(cpp), median(added),
              median(added) <= target_ns ? "met" : "missed");
}

struct one_block {
  alignas(256) char block[bytes];
  void* allocate(weir_stream, std::size_t, std::size_t) { return block; }
  void deallocate(weir_stream, void*, std::size_t, std::size_t) {}
  friend void get_property(const one_block&, weir::device_accessible) {}
};

}  // namespace

int main() {
  weir::device_pool pool;
  weir::buffer_resource_settings quiet;
  quiet.spill_check.reset();
  const weir::buffer_resource streams(pool, quiet);
  one_block object;

  std::printf("| Resource | C, ns a call | C++ | Added | Target of %.0f |\n|---|---|---|---|---|\n",
              target_ns);
  compare("device pool", pool, streams.get_stream(0));
  compare("a user's object that does nothing", object, streams.get_stream(0));
}
