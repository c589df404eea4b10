// A shared object built against one version of RMM, with hidden visibility.
#include "plugin.h"

#include <rmm/device_buffer.hpp>

#include "rmm_support.hpp"

namespace {

rmm::device_async_resource_ref current() {
  return rmm::mr::get_per_device_resource_ref(rmm::cuda_device_id(0));
}

void install(weir_resource_ref resource) {
  weir::install_in_rmm(weir::device_resource_ref(resource), 0);
}

void* allocate(size_t bytes) {
  try {
    auto resource = current();
    return rmm_allocate(resource, bytes);
  } catch (const rmm::out_of_memory&) {
    return nullptr;
  }
}

void deallocate(void* ptr, size_t bytes) {
  auto resource = current();
  rmm_deallocate(resource, ptr, bytes);
}

weir_resource_ref own_resource() {
  static rmm_ledger object;
  return weir::device_resource_ref(object).native_handle();
}

int round_trip(int value) {
  const rmm::device_buffer buffer(&value, sizeof value, default_stream);
  int back = 0;
  CHECK_EQUAL(cudaMemcpy(&back, buffer.data(), sizeof back, cudaMemcpyDeviceToHost), cudaSuccess);
  return back;
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const plugin the_plugin = {RMM_VERSION_MAJOR * 100 + RMM_VERSION_MINOR,
                           install,
                           allocate,
                           deallocate,
                           own_resource,
                           round_trip};
