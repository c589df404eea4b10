// Each thread's last error, and the names of errors.

#include <utility>

#include "runtime.hpp"

namespace {

thread_local cudaError_t last_error = cudaSuccess;

struct Description {
  cudaError_t error;
  const char* name;
  const char* text;
};

#define DESCRIBE(error, text) {error, #error, text}

// Those that programs recognize by their text. The others go by the driver's names.
constexpr Description descriptions[] = {
    DESCRIBE(cudaSuccess, "no error"),
    DESCRIBE(cudaErrorInvalidValue, "invalid argument"),
    DESCRIBE(cudaErrorMemoryAllocation, "out of memory"),
    DESCRIBE(cudaErrorInitializationError, "initialization error"),
    DESCRIBE(cudaErrorCudartUnloading, "driver shutting down"),
    DESCRIBE(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal"),
    DESCRIBE(cudaErrorNotSupported, "operation not supported"),
    DESCRIBE(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
};

const char* describe(cudaError_t error, const char* Description::* part) {
  for (const Description& description : descriptions) {
    if (description.error == error) return description.*part;
  }
  const char* name = nullptr;
  cuGetErrorName(static_cast<CUresult>(error), &name);
  return name != nullptr ? name : "unrecognized error code";
}

}  // namespace

cudaError_t runtime::report(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess) last_error = error;
  return error;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) { return describe(error, &Description::name); }

const char* cudaGetErrorString(cudaError_t error) { return describe(error, &Description::text); }
