// Times cuMemAlloc with cuMemFree from below a number of different functions, and prints
// "frames,microseconds" for each number. The time is the thread's own, in its fastest batch.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace {

// A batch is long enough to include the growth of a recording's file.
constexpr int batches = 3, pairs = 10'000;

template <class... Arguments>
auto driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* const found = driver ? dlsym(driver, name) : nullptr;
  if (!found) {
    std::fprintf(stderr, "there is no CUDA driver with %s\n", name);
    std::exit(1);
  }
  return [found, name](Arguments... arguments) {
    if (const int code = reinterpret_cast<int (*)(Arguments...)>(found)(arguments...)) {
      std::fprintf(stderr, "%s gave %d\n", name, code);
      std::exit(1);
    }
  };
}

double microseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

template <int Frames>
__attribute__((noinline)) double time_below() {
  if constexpr (Frames > 1) {
    // Keeps the call from becoming a jump.
    const volatile double time = time_below<Frames - 1>();
    return time;
  } else {
    const auto allocate = driver_function<void**, std::size_t>("cuMemAlloc_v2");
    const auto release = driver_function<void*>("cuMemFree_v2");
    double best = 1e9;
    for (int batch = 0; batch < batches; ++batch) {
      const double start = microseconds();
      for (int pair = 0; pair < pairs; ++pair) {
        void* block = nullptr;
        allocate(&block, 4096);
        release(block);
      }
      best = std::min(best, (microseconds() - start) / pairs);
    }
    return best;
  }
}

}  // namespace

int main() {
  void* context = nullptr;
  driver_function<unsigned>("cuInit")(0);
  driver_function<void**, int>("cuDevicePrimaryCtxRetain")(&context, 0);
  driver_function<void*>("cuCtxSetCurrent")(context);
  std::printf("10,%f\n", time_below<10>());
  std::printf("40,%f\n", time_below<40>());
  std::printf("100,%f\n", time_below<100>());
}
