// PyTorch's current stream, and when it is safe to ask for it.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include "../block.hpp"

namespace weir::torch {

class CurrentStream {
 public:
  static Stream get(c10::DeviceIndex device) {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    if (!has_streams_) {
      // It is made after PyTorch's table of this thread's streams, and so is destroyed before it.
      thread_local const Watch watch;
    }
    return Stream::with_id(stream.stream(), stream.id());
  }

  /// Tensors are also freed after their thread's variables have been. And at exit, an external
  /// stream may be destroyed while it is still current. There is then no stream.
  static Stream at_free(c10::DeviceIndex device) {
    return has_streams_ && !is_exiting_.load(std::memory_order_relaxed) ? get(device) : Stream{};
  }

  static void notice_exit() { is_exiting_ = true; }

 private:
  struct Watch {
    Watch() { has_streams_ = true; }
    ~Watch() { has_streams_ = false; }
  };

  static inline thread_local bool has_streams_ = false;
  static inline std::atomic<bool> is_exiting_{false};
};

/// A capture that has been invalidated is still open.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (stream) C10_CUDA_CHECK_WARN(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace weir::torch
