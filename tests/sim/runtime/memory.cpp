// Allocations, copies, the driver's pools, and memory of other processes.

#include "runtime.hpp"

using runtime::address;
using runtime::as;
using runtime::with_context;

namespace {

// The runtime gives a null pointer for no bytes, where the driver fails.
CUresult nothing(void** pointer) {
  *pointer = nullptr;
  return CUDA_SUCCESS;
}

}  // namespace

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { FORWARD(cuMemGetInfo(free, total)); }

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  FORWARD(bytes == 0 ? nothing(pointer) : cuMemAlloc(as<CUdeviceptr>(pointer), bytes));
}

cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned flags) {
  FORWARD(bytes == 0 ? nothing(pointer)
                     : cuMemAllocManaged(as<CUdeviceptr>(pointer), bytes, flags));
}

cudaError_t cudaFree(void* pointer) { FORWARD(cuMemFree(address(pointer))); }

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  FORWARD(bytes == 0 ? nothing(pointer) : cuMemHostAlloc(pointer, bytes, flags));
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void* pointer) {
  FORWARD(pointer == nullptr ? CUDA_SUCCESS : cuMemFreeHost(pointer));
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags) {
  FORWARD(cuMemHostRegister(pointer, bytes, flags));
}

cudaError_t cudaHostUnregister(void* pointer) { FORWARD(cuMemHostUnregister(pointer)); }

cudaError_t cudaHostGetDevicePointer(void** on_device, void* pointer, unsigned flags) {
  FORWARD(cuMemHostGetDevicePointer(as<CUdeviceptr>(on_device), pointer, flags));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
  return with_context([&] {
    *found = {};
    unsigned managed = 0;
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void* answers[] = {&found->type, &found->device, &found->devicePointer, &managed};
    RETURN_IF_FAILED(cuPointerGetAttributes(4, asked, answers, address(pointer)));
    if (managed != 0) found->type = cudaMemoryTypeManaged;
    if (found->type != cudaMemoryTypeDevice) found->hostPointer = const_cast<void*>(pointer);
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  // Between device addresses the host does not wait.
  FORWARD(kind == cudaMemcpyDeviceToDevice ? cuMemcpyDtoD(address(to), address(from), bytes)
                                           : cuMemcpy(address(to), address(from), bytes));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  FORWARD(cuMemcpyAsync(address(to), address(from), bytes, stream));
}

cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           size_t bytes) {
  return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  return with_context([&] {
    CUcontext target = nullptr;
    CUcontext source = nullptr;
    RETURN_IF_FAILED(runtime::primary_context(&target, to_device));
    RETURN_IF_FAILED(runtime::primary_context(&source, from_device));
    if (bytes == 0) return CUDA_SUCCESS;
    return cuMemcpyPeerAsync(address(to), target, address(from), source, bytes, stream);
  });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  FORWARD(cuMemsetD8(address(to), value, bytes));
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  FORWARD(cuMemsetD8Async(address(to), value, bytes, stream));
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  FORWARD(cuMemAllocAsync(as<CUdeviceptr>(pointer), bytes, stream));
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  FORWARD(pointer == nullptr ? CUDA_SUCCESS : cuMemFreeAsync(address(pointer), stream));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  FORWARD(cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  FORWARD(cuMemPoolGetAttribute(pool, CUmemPool_attribute(attribute), value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  FORWARD(cuMemPoolSetAttribute(pool, CUmemPool_attribute(attribute), value));
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* access,
                                 size_t count) {
  FORWARD(cuMemPoolSetAccess(pool, as<const CUmemAccessDesc>(access), count));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
  FORWARD(cuMemPoolTrimTo(pool, keep));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  FORWARD(cuIpcGetMemHandle(as<CUipcMemHandle>(handle), address(pointer)));
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  FORWARD(cuIpcOpenMemHandle(as<CUdeviceptr>(pointer), *as<CUipcMemHandle>(&handle), flags));
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) { FORWARD(cuIpcCloseMemHandle(address(pointer))); }
