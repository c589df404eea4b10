// Enough of cuBLAS and cuBLASLt for PyTorch's matrix products, each of which is an empty kernel.
// Parameters after the last one that is used are left out, as the calling convention allows.

#include <cstring>

#include "runtime.hpp"

namespace {

constexpr int success = 0;
constexpr int execution_failed = 13;

struct Handle {
  cudaStream_t stream = nullptr;
  int math_mode = 0;
  int pointer_mode = 0;
};

// cuBLAS has a runtime of its own inside, so its failures leave the program's last error alone.
int multiply(cudaStream_t stream) {
  const bool queued =
      runtime::require_context() == CUDA_SUCCESS && runtime::launch(stream) == CUDA_SUCCESS;
  return queued ? success : execution_failed;
}

template <class Value>
int assign(Value& to, Value from) {
  to = from;
  return success;
}

// Descriptors hold nothing, so one serves for all.
Handle descriptor;

}  // namespace

#define PRODUCT(name) \
  int name(Handle* handle) { return multiply(handle->stream); }

#define DESCRIPTOR(name)                                               \
  int name##Create(Handle** out) { return assign(*out, &descriptor); } \
  int name##SetAttribute() { return success; }                         \
  int name##Destroy() { return success; }

extern "C" {

int cublasCreate_v2(Handle** out) { return assign(*out, new Handle); }

int cublasDestroy_v2(Handle* handle) {
  delete handle;
  return success;
}

int cublasSetStream_v2(Handle* handle, cudaStream_t stream) {
  return assign(handle->stream, stream);
}

int cublasSetMathMode(Handle* handle, int mode) { return assign(handle->math_mode, mode); }

int cublasGetMathMode(Handle* handle, int* mode) { return assign(*mode, handle->math_mode); }

int cublasSetPointerMode_v2(Handle* handle, int mode) { return assign(handle->pointer_mode, mode); }

int cublasGetPointerMode_v2(Handle* handle, int* mode) {
  return assign(*mode, handle->pointer_mode);
}

int cublasSetWorkspace_v2() { return success; }

PRODUCT(cublasSgemm_v2)
PRODUCT(cublasDgemm_v2)
PRODUCT(cublasSgemmEx)
PRODUCT(cublasGemmEx)
PRODUCT(cublasSgemmStridedBatched)
PRODUCT(cublasDgemmStridedBatched)
PRODUCT(cublasGemmStridedBatchedEx)
PRODUCT(cublasSgemv_v2)
PRODUCT(cublasDgemv_v2)
PRODUCT(cublasSdot_v2)
PRODUCT(cublasDdot_v2)
PRODUCT(cublasDotEx)

int cublasLtCreate(Handle** out) { return cublasCreate_v2(out); }

int cublasLtDestroy(Handle* handle) { return cublasDestroy_v2(handle); }

DESCRIPTOR(cublasLtMatmulDesc)
DESCRIPTOR(cublasLtMatrixLayout)
DESCRIPTOR(cublasLtMatmulPreference)

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int,
                                   void* results, int* count) {
  constexpr size_t result_bytes = 96;  // of a cublasLtMatmulHeuristicResult_t
  std::memset(results, 0, result_bytes);
  return assign(*count, 1);
}

int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   void*, void*, void*, size_t, cudaStream_t stream) {
  return multiply(stream);
}

}  // extern "C"
