// The calls that nvcc writes around kernels. Every kernel becomes the simulated driver's delay.

#include <atomic>
#include <cstring>

#include "runtime.hpp"

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// The arguments of a launch may themselves launch kernels.
thread_local Configuration configurations[8];
thread_local int depth = 0;

// The kernel of torch.cuda._sleep, whose argument counts cycles.
std::atomic<const void*> spin_kernel{nullptr};
constexpr long long cycles_per_nanosecond = 2;

cudaError_t launch(const void* kernel, dim3 grid, dim3 block, void** arguments,
                   cudaStream_t stream) {
  const unsigned threads = block.x * block.y * block.z;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || threads == 0 || threads > 1024) {
    return runtime::report(CUresult(cudaErrorInvalidConfiguration));
  }
  const long long cycles = kernel == spin_kernel ? *static_cast<long long*>(arguments[0]) : 0;
  FORWARD(runtime::launch(stream, cycles / cycles_per_nanosecond));
}

}  // namespace

CUresult runtime::launch(cudaStream_t stream, unsigned long long nanoseconds) {
  CUcontext current = nullptr;
  CUcontext owner = nullptr;
  RETURN_IF_FAILED(cuCtxGetCurrent(&current));
  RETURN_IF_FAILED(cuStreamGetCtx(stream, &owner));
  if (owner != current) return CUDA_ERROR_INVALID_HANDLE;
  CUmodule module = nullptr;
  CUfunction delay = nullptr;
  RETURN_IF_FAILED(cuModuleLoadData(&module, ""));
  RETURN_IF_FAILED(cuModuleGetFunction(&delay, module, "weir_delay"));
  void* arguments[] = {&nanoseconds};
  return cuLaunchKernel(delay, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }

void __cudaRegisterFatBinaryEnd(void**) {}

void __cudaUnregisterFatBinary(void**) {}

void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  if (std::strstr(name, "11spin_kernelE") != nullptr) spin_kernel = kernel;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations[depth++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  const Configuration& last = configurations[--depth];
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t,
                               cudaStream_t stream) {
  return launch(kernel, grid, block, arguments, stream);
}

}  // extern "C"

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t,
                             cudaStream_t stream) {
  return launch(kernel, grid, block, arguments, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel,
                                void** arguments) {
  return launch(kernel, how->gridDim, how->blockDim, arguments, how->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  FORWARD(CUDA_SUCCESS);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { FORWARD(CUDA_SUCCESS); }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  *blocks = 2;
  FORWARD(CUDA_SUCCESS);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int threads, size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads,
                                                                shared_bytes, 0);
}
