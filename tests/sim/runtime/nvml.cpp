// The stand-in for libnvidia-ml.so.1, which PyTorch asks for the number of devices, and for the
// other processes on a card that has run out of memory.

#include <weir_sim.h>

namespace {

constexpr int success = 0;
constexpr int not_supported = 3;

}  // namespace

extern "C" {

int nvmlInit() { return success; }

int nvmlInit_v2() { return success; }

// Counting must not start CUDA, or the program could no longer fork.
int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(weir_sim_get("devices"));
  return success;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char*, void** device) {
  *device = nullptr;
  return success;
}

int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count, void*) {
  *count = 0;
  return success;
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = static_cast<int>(weir_sim_get("driver_version"));
  return success;
}

int nvmlDeviceGetNvLinkRemoteDeviceType() { return not_supported; }

int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return not_supported; }

int nvmlDeviceGetGpuFabricInfoV() { return not_supported; }

}  // extern "C"
