// Devices, their primary contexts, and the driver's entry points.

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>
#include <utility>

#include "runtime.hpp"

using runtime::with_context;
using runtime::with_driver;

CUresult runtime::primary_context(CUcontext* context, int device) {
  static auto& lock = *new std::mutex;
  static auto& retained = *new std::map<int, CUcontext>;
  const std::lock_guard guard{lock};
  if (retained[device] == nullptr) {
    RETURN_IF_FAILED(cuDevicePrimaryCtxRetain(&retained[device], device));
  }
  *context = retained[device];
  return CUDA_SUCCESS;
}

namespace {

CUresult use_device(int device) {
  CUcontext context = nullptr;
  RETURN_IF_FAILED(runtime::primary_context(&context, device));
  return cuCtxSetCurrent(context);
}

CUresult describe(cudaDeviceProp& properties, int device) {
  properties = {};
  RETURN_IF_FAILED(cuDeviceGetName(properties.name, sizeof properties.name, device));
  RETURN_IF_FAILED(cuDeviceTotalMem(&properties.totalGlobalMem, device));
  properties.uuid.bytes[0] = static_cast<char>(device + 1);
  const std::pair<int*, cudaDeviceAttr> numbers[] = {
      {&properties.major, cudaDevAttrComputeCapabilityMajor},
      {&properties.minor, cudaDevAttrComputeCapabilityMinor},
      {&properties.warpSize, cudaDevAttrWarpSize},
      {&properties.multiProcessorCount, cudaDevAttrMultiProcessorCount},
      {&properties.maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock},
      {&properties.maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor},
      {&properties.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor},
      {&properties.maxThreadsDim[0], cudaDevAttrMaxBlockDimX},
      {&properties.maxThreadsDim[1], cudaDevAttrMaxBlockDimY},
      {&properties.maxThreadsDim[2], cudaDevAttrMaxBlockDimZ},
      {&properties.maxGridSize[0], cudaDevAttrMaxGridDimX},
      {&properties.maxGridSize[1], cudaDevAttrMaxGridDimY},
      {&properties.maxGridSize[2], cudaDevAttrMaxGridDimZ},
      {&properties.regsPerBlock, cudaDevAttrMaxRegistersPerBlock},
      {&properties.regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor},
      {&properties.l2CacheSize, cudaDevAttrL2CacheSize},
      {&properties.pciBusID, cudaDevAttrPciBusId},
      {&properties.unifiedAddressing, cudaDevAttrUnifiedAddressing},
      {&properties.managedMemory, cudaDevAttrManagedMemory},
      {&properties.canMapHostMemory, cudaDevAttrCanMapHostMemory},
      {&properties.hostRegisterSupported, cudaDevAttrHostRegisterSupported},
      {&properties.memoryPoolsSupported, cudaDevAttrMemoryPoolsSupported},
  };
  for (const auto& [field, attribute] : numbers) {
    RETURN_IF_FAILED(cuDeviceGetAttribute(field, CUdevice_attribute(attribute), device));
  }
  const std::pair<size_t*, cudaDeviceAttr> sizes[] = {
      {&properties.sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock},
      {&properties.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin},
      {&properties.sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor},
  };
  for (const auto& [field, attribute] : sizes) {
    int value = 0;
    RETURN_IF_FAILED(cuDeviceGetAttribute(&value, CUdevice_attribute(attribute), device));
    *field = value;
  }
  return CUDA_SUCCESS;
}

CUresult unsupported_driver_call() {
  std::fputs("weir-sim: an entry point that the simulated driver lacks was called\n", stderr);
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace

CUresult runtime::require_context() {
  CUcontext context = nullptr;
  RETURN_IF_FAILED(cuCtxGetCurrent(&context));
  return context != nullptr ? CUDA_SUCCESS : use_device(0);
}

cudaError_t cudaSetDevice(int device) {
  return with_driver([&] { return use_device(device); });
}

cudaError_t cudaGetDevice(int* device) {
  return with_driver([&] {
    *device = 0;
    const CUresult result = cuCtxGetDevice(device);
    return result == CUDA_ERROR_INVALID_CONTEXT ? CUDA_SUCCESS : result;
  });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return with_driver([&] { return cuDeviceGetCount(count); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return with_driver([&] { return describe(*properties, device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return with_driver(
      [&] { return cuDeviceGetAttribute(value, CUdevice_attribute(attribute), device); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int capacity, int device) {
  int bus = 0;
  const cudaError_t error = cudaDeviceGetAttribute(&bus, cudaDevAttrPciBusId, device);
  std::snprintf(text, capacity, "0000:%02X:00.0", bus);
  return error;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return with_driver([&] { return cuDeviceCanAccessPeer(can, device, peer); });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return with_context([&] {
    CUcontext context = nullptr;
    RETURN_IF_FAILED(runtime::primary_context(&context, peer));
    return cuCtxEnablePeerAccess(context, flags);
  });
}

cudaError_t cudaDeviceSynchronize() { FORWARD(cuCtxSynchronize()); }

cudaError_t cudaDriverGetVersion(int* version) {
  return runtime::report(cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

// PyTorch insists on finding calls that it seldom makes, so a missing one fails only when called.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* found) {
  return with_driver([&] {
    const int simulated = std::max(static_cast<int>(version), 12000);
    RETURN_IF_FAILED(cuGetProcAddress(name, function, simulated, flags, nullptr));
    if (*function == nullptr) *function = reinterpret_cast<void*>(unsupported_driver_call);
    if (found != nullptr) *found = cudaDriverEntryPointSuccess;
    return CUDA_SUCCESS;
  });
}

#if CUDART_VERSION < 13000
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* found) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, found);
}
#endif
