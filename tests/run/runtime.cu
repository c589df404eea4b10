// The CUDA runtime's calls, for comparing with and without `weir run`. It has no kernel, so any
// C++ compiler can build it against any runtime.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <initializer_list>

#define SHOW(...) std::printf("%s = %d\n", #__VA_ARGS__, static_cast<int>(__VA_ARGS__))

// Freed after main, when the runtime may be gone.
struct Global {
  void* block = nullptr;
  ~Global() { cudaFree(block); }
} global;

int main() {
  void *device, *pinned, *kept = nullptr;
  for (int round = 1; round <= 3; ++round) {
    cudaStream_t stream;
    cudaPointerAttributes attributes;
    size_t pitch;
    SHOW(cudaStreamCreate(&stream));
    SHOW(cudaMallocHost(&pinned, 1 << 20));
    if (kept) {
      SHOW(cudaMemcpy(pinned, kept, 1, cudaMemcpyDefault));
      SHOW(*static_cast<char*>(pinned));
      SHOW(cudaFreeAsync(kept, stream));
    }
    SHOW(cudaMallocPitch(&device, &pitch, 1000, 1000));
    SHOW(pitch);
    SHOW(cudaMemset2D(device, pitch, round, 1000, 1000));
    SHOW(cudaMallocAsync(&kept, 1 << 20, stream));
    SHOW(cudaMemcpy2DAsync(kept, 1000, device, pitch, 1000, 1000, cudaMemcpyDefault, stream));
    SHOW(cudaFree(device));
    SHOW(cudaFree(device));
    SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&device, 100));
    for (void* block : {device, pinned, kept}) {
      SHOW(cudaPointerGetAttributes(&attributes, block));
      SHOW(attributes.type);
      SHOW(attributes.devicePointer == block);
    }
    SHOW(cudaStreamSynchronize(stream));
    SHOW(cudaDeviceReset());
  }
  SHOW(cudaMalloc(&global.block, 100));
}
