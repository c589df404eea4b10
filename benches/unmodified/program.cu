// An ordinary CUDA program, which knows nothing of Weir. It prints `name,microseconds` for each
// case. With an argument it stops after its first allocation.
#include <cuda.h>
#include <dlfcn.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr int kBatches = 9;

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

void check(cudaError_t code) { require(code == cudaSuccess, cudaGetErrorName(code)); }

template <class Work>
double each_of(int count, Work work) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) work();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return time.count() / count;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// The median of batches of about 10 ms.
template <class Work>
void report(const char* name, Work work) {
  work();
  const int count = std::max(1, static_cast<int>(10000 / each_of(5, work)));
  std::vector<double> batches;
  for (int i = 0; i < kBatches; ++i) batches.push_back(each_of(count, work));
  std::printf("%s,%.4f\n", name, median(batches));
}

void allocate_and_free(size_t bytes) {
  void* block;
  check(cudaMalloc(&block, bytes));
  check(cudaFree(block));
}

void sort_and_sum(int count) {
  thrust::device_vector<int> keys(count);
  thrust::sequence(keys.rbegin(), keys.rend());
  thrust::sort(keys.begin(), keys.end());
  require(keys[5] == 5 &&
              thrust::reduce(keys.begin(), keys.end(), 0LL) == 1LL * count * (count - 1) / 2,
          "the sorted keys");
}

__global__ void nothing() {}

// Launch times differ more between processes than the target allows. So one process alternates
// between the function that the program is given and the driver's own, which glibc's dlsym finds.
void compare_launches(cudaStream_t stream) {
  using Launch = decltype(&cuLaunchKernel);
  void* glibc = dlopen("libc.so.6", RTLD_LAZY);
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  const auto plain_dlsym = reinterpret_cast<decltype(&dlsym)>(dlsym(glibc, "dlsym"));
  require(plain_dlsym != nullptr, "glibc 2.34 or later");
  const Launch launches[] = {reinterpret_cast<Launch>(dlsym(driver, "cuLaunchKernel")),
                             reinterpret_cast<Launch>(plain_dlsym(driver, "cuLaunchKernel"))};
  CUfunction kernel;
  check(cudaGetFuncBySymbol(&kernel, reinterpret_cast<const void*>(nothing)));
  std::vector<double> times[2];
  for (int batch = 0; batch < 1200; ++batch) {
    const int which = (batch + batch / 2) % 2;
    times[which].push_back(each_of(100, [&] {
      require(launches[which](kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr) == 0,
              "a launch");
    }));
    check(cudaStreamSynchronize(stream));
  }
  std::printf("launch,%.4f\nlaunch past the front,%.4f\n", median(times[0]), median(times[1]));
}

}  // namespace

int main(int count, char**) {
  check(cudaSetDevice(0));
  std::printf("first allocation,%.1f\n", each_of(1, [] { allocate_and_free(4096); }));
  if (count > 1) return 0;

  cudaStream_t stream;
  void* block;
  check(cudaStreamCreate(&stream));
  report("cudaMalloc 4 KiB", [] { allocate_and_free(4096); });
  report("cudaMalloc 64 MiB", [] { allocate_and_free(64 << 20); });
  report("cudaMallocHost 4 MiB", [&] {
    check(cudaMallocHost(&block, 4 << 20));
    check(cudaFreeHost(block));
  });
  report("cudaMallocAsync 64 MiB with a wait", [&] {
    check(cudaMallocAsync(&block, 64 << 20, stream));
    check(cudaFreeAsync(block, stream));
    check(cudaStreamSynchronize(stream));
  });
  report("Thrust 10k keys", [] { sort_and_sum(10000); });
  report("Thrust 1M keys", [] { sort_and_sum(1000000); });
  report("cudaMallocAsync 64 MiB", [&] {
    check(cudaMallocAsync(&block, 64 << 20, stream));
    check(cudaFreeAsync(block, stream));
  });
  compare_launches(stream);
}
