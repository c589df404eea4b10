// The bridge to RMM 25.10 and later, in both directions.
//
// With this header any RMM resource, pointer or ref converts to a weir::resource_ref, and that
// converts to RMM's pointer, refs and any_resource.
#pragma once

#include <weir/detail/rmm_conversion.hpp>
#include <weir/detail/rmm_current.hpp>
#include <weir/rmm_resource.hpp>

namespace weir {
inline namespace WEIR_DETAIL_RMM_NAMESPACE {

/// Makes a resource current for the device, in RMM and in Weir. Before RMM 26.06, RMM's containers
/// do not own their resource, so the resource then lives until the process ends. From now on a null
/// pointer becomes whichever of the two libraries' current resources was set last.
inline void install_in_rmm(const any_resource<device_accessible>& resource,
                           int device = current_device, stream_ref null_stream = {}) {
  set_current_resource(resource, device);
  const auto id =
      device == current_device ? ::rmm::get_current_cuda_device() : ::rmm::cuda_device_id(device);
#if WEIR_RMM_HAS_BASE_CLASS
  struct lasting {
    rmm_resource resource;
  };
  const detail::stand_in_key key{resource.native_handle(), null_stream};
  auto& kept = detail::intern<lasting>(key, lasting{rmm_resource(resource, null_stream)});
  ::rmm::mr::set_per_device_resource(id, &kept.resource);
#else
  ::rmm::mr::set_per_device_resource(id, rmm_resource(resource, null_stream));
#endif
  detail::rmm_current::follow(id.value(), resource.native_handle());
}

}  // namespace WEIR_DETAIL_RMM_NAMESPACE
}  // namespace weir
