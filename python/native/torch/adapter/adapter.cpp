// The adapter: a subclass of PyTorch's allocators. Their virtual tables differ in every version, so
// weir.torch compiles this file against the PyTorch that is installed. It makes each call once.
#include "device_allocator.hpp"
#include "host_allocator.hpp"

#define ENTRY extern "C" __attribute__((visibility("default")))

using namespace weir::torch;

/// False if PyTorch has started CUDA.
ENTRY bool weir_torch_serve_devices() noexcept {
  if (caching::get()->initialized()) return false;
  auto* allocator = new DeviceAllocator(*caching::get());
  caching::allocator.store(allocator);
  // torch.accelerator finds the allocator this way.
  c10::SetAllocator(c10::kCUDA, allocator, 1);
  return true;
}

ENTRY void weir_torch_receive_tensors() noexcept {
  caching::allocator.store(new Receiver(*caching::get()));
}

/// This one may be called again. The null ref stands for a pinned pool that is made at first use.
ENTRY weir_status weir_torch_serve_pinned(weir_resource_ref resource) noexcept {
  static HostAllocator& allocator = *new HostAllocator(*at::getHostAllocator(c10::kCUDA));
  try {
    if (resource.vtable) allocator.use(resource);
  } catch (const Failure& failure) {
    return failure.status;
  }
  at::setHostAllocator(c10::kCUDA, &allocator, 1);
  return WEIR_OK;
}

ENTRY void weir_torch_notice_exit() noexcept { CurrentStream::notice_exit(); }
