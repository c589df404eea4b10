// A stand-in for the shared CUDA runtime, on which PyTorch's CUDA wheels run without a GPU.
// scripts/simulate-torch builds and preloads it. NVIDIA's own runtime needs private tables of the
// real driver, so it cannot run on the simulated one.
//
// Each call goes to the simulated driver, which keeps its rules for streams, captures and memory.
// Copies, memsets and fills of contiguous tensors (zeros, ones, full) write memory and are checked
// for races, and torch.cuda._sleep takes its time. Any other kernel, or a cuBLAS product, takes its
// place in its stream or graph but reads and writes nothing.
//
// A call of the runtime or of cuBLAS that is not simulated names itself on standard error and
// fails. cuDNN, cuFFT, NCCL and kernels compiled at run time do not work.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace runtime {

// Makes a failure this thread's last error. The two APIs number their errors alike.
cudaError_t report(CUresult result);

// Starts the context at its first use, and keeps it.
CUresult primary_context(CUcontext* context, int device);

// Gives a thread that has no context the primary one of device 0.
CUresult require_context();

// Queues a kernel that touches no memory.
CUresult launch(cudaStream_t stream, unsigned long long nanoseconds = 0);

// For a call that needs the driver but starts no context.
template <class Call>
cudaError_t with_driver(Call call) {
  static const CUresult started = cuInit(0);
  return report(started == CUDA_SUCCESS ? call() : started);
}

template <class Call>
cudaError_t with_context(Call call) {
  return with_driver([&] {
    const CUresult bound = require_context();
    return bound == CUDA_SUCCESS ? call() : bound;
  });
}

// Views a result of the runtime's as the driver's type of the same layout.
template <class To, class From>
To* as(From* pointer) {
  static_assert(sizeof(To) == sizeof(From));
  return reinterpret_cast<To*>(pointer);
}

inline CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace runtime

#define RETURN_IF_FAILED(call) \
  if (const CUresult result = (call); result != CUDA_SUCCESS) return result

#define FORWARD(call) return runtime::with_context([&] { return call; })
