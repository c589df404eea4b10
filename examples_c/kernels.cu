// Kernels on memory from a pool. Each block is freed as soon as the last work on it is queued.
#include <cuda_runtime.h>
#include <weir/weir.h>

#include <cstdio>
#include <cstdlib>

static void check(weir_status status) {
  if (status != WEIR_OK) {
    std::fprintf(stderr, "%s\n", weir_last_error_message());
    std::exit(1);
  }
}

static void check(cudaError_t error) {
  if (error != cudaSuccess) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    std::exit(1);
  }
}

using Number = unsigned long long;

__global__ void count_up(Number* values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = i + 1;
}

__global__ void add_up(const Number* values, Number* sum) {
  atomicAdd(sum, values[blockIdx.x * blockDim.x + threadIdx.x]);
}

int main() {
  weir_any_resource* owner;
  check(weir_device_pool_create(nullptr, &owner));
  const weir_resource_ref pool = weir_any_resource_ref(owner);
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  const Number count = 1 << 20;
  void* values;
  void* sum;
  check(weir_allocate(pool, stream, count * sizeof(Number), 0, &values));
  check(weir_allocate(pool, stream, sizeof(Number), 0, &sum));

  check(cudaMemsetAsync(sum, 0, sizeof(Number), stream));
  count_up<<<count / 256, 256, 0, stream>>>(static_cast<Number*>(values));
  add_up<<<count / 256, 256, 0, stream>>>(static_cast<Number*>(values), static_cast<Number*>(sum));
  check(cudaGetLastError());
  check(weir_deallocate(pool, stream, values, count * sizeof(Number), 0));

  Number result = 0;
  check(cudaMemcpyAsync(&result, sum, sizeof result, cudaMemcpyDeviceToHost, stream));
  check(weir_deallocate(pool, stream, sum, sizeof(Number), 0));
  check(cudaStreamSynchronize(stream));
  std::printf("1 + 2 + ... + %llu = %llu\n", count, result);

  check(cudaStreamDestroy(stream));
  weir_any_resource_release(owner);
  return result == count * (count + 1) / 2 ? 0 : 1;
}
