// The calls that nvcc writes around kernels. Each launch becomes one of the simulated driver's.

#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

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

// The kernels that do something. They are known by their mangled names.
struct Known {
  std::mutex lock;
  // That of torch.cuda._sleep, whose argument counts cycles.
  const void* spin = nullptr;
  // Those that fill a contiguous tensor, with the size of its elements.
  std::map<const void*, size_t> fills;
};

Known& known() {
  static auto& kernels = *new Known;
  return kernels;
}

// 0 unless the kernel is a fill, whose arguments are a count, a value and an address.
size_t filled_element(std::string_view name) {
  constexpr std::string_view functor = "11FillFunctorI";
  constexpr std::pair<std::string_view, size_t> types[] = {
      {"bE", 1}, {"aE", 1}, {"hE", 1}, {"sE", 2}, {"N3c104HalfE", 2}, {"N3c108BFloat16E", 2},
      {"iE", 4}, {"fE", 4}, {"lE", 8}, {"dE", 8}};
  if (name.rfind("_ZN2at6native29vectorized_elementwise_kernelI", 0) != 0 &&
      name.rfind("_ZN2at6native27unrolled_elementwise_kernelI", 0) != 0) {
    return 0;
  }
  const size_t at = name.find(functor);
  if (at == name.npos) return 0;
  for (const auto& [type, bytes] : types) {
    if (name.substr(at + functor.size(), type.size()) == type) return bytes;
  }
  return 0;
}

CUresult launch_simulated(const char* name, void** arguments, cudaStream_t stream) {
  CUcontext current = nullptr;
  CUcontext owner = nullptr;
  RETURN_IF_FAILED(cuCtxGetCurrent(&current));
  RETURN_IF_FAILED(cuStreamGetCtx(stream, &owner));
  if (owner != current) return CUDA_ERROR_INVALID_HANDLE;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  RETURN_IF_FAILED(cuModuleLoadData(&module, ""));
  RETURN_IF_FAILED(cuModuleGetFunction(&function, module, name));
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

CUresult fill(size_t element, void** arguments, cudaStream_t stream) {
  size_t bytes = *static_cast<int*>(arguments[0]) * element;
  char value[8];
  for (size_t at = 0; at < sizeof value; at += element) {
    std::memcpy(value + at, arguments[1], element);
  }
  void* translated[] = {arguments[2], &bytes, value};
  return launch_simulated("weir_repeat", translated, stream);
}

cudaError_t launch(const void* kernel, dim3 grid, dim3 block, void** arguments,
                   cudaStream_t stream) {
  const unsigned threads = block.x * block.y * block.z;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || threads == 0 || threads > 1024) {
    return runtime::report(CUresult(cudaErrorInvalidConfiguration));
  }
  const std::lock_guard guard{known().lock};
  if (const auto found = known().fills.find(kernel); found != known().fills.end()) {
    FORWARD(fill(found->second, arguments, stream));
  }
  constexpr long long cycles_per_nanosecond = 2;
  const long long cycles = kernel == known().spin ? *static_cast<long long*>(arguments[0]) : 0;
  FORWARD(runtime::launch(stream, cycles / cycles_per_nanosecond));
}

}  // namespace

CUresult runtime::launch(cudaStream_t stream, unsigned long long nanoseconds) {
  void* arguments[] = {&nanoseconds};
  return launch_simulated("weir_delay", arguments, stream);
}

extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }

void __cudaRegisterFatBinaryEnd(void**) {}

void __cudaUnregisterFatBinary(void**) {}

void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  const std::lock_guard guard{known().lock};
  if (std::strstr(name, "11spin_kernelE") != nullptr) known().spin = kernel;
  if (const size_t bytes = filled_element(name)) known().fills[kernel] = bytes;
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
