// The resources that ask the system or the driver for every block, and the current resource.
#pragma once

#include <weir/any_resource.hpp>

namespace weir {

/// Ordinary host memory. It needs no driver. All are equal.
class host_resource : public any_resource<host_accessible> {
 public:
  host_resource() : basic_any_resource(detail::create(weir_host_resource_create)) {}
};

/// Page-locked host memory, as from cudaHostAlloc. All are equal.
class pinned_resource : public any_resource<host_accessible, device_accessible> {
 public:
  pinned_resource() : basic_any_resource(detail::create(weir_pinned_resource_create)) {}
  /// Pins through this device's context, so that no other device gets one.
  explicit pinned_resource(int device)
      : basic_any_resource(detail::create(weir_pinned_resource_create_for_device, device)) {}
};

/// Device memory, as from cudaMalloc. Those of one device are equal.
class device_resource : public any_resource<device_accessible, owning_device> {
 public:
  device_resource() : device_resource(current_device) {}
  explicit device_resource(int device)
      : basic_any_resource(detail::create(weir_device_resource_create, device)) {}
};

/// Managed memory, as from cudaMallocManaged. Those of one device are equal.
class managed_resource : public any_resource<host_accessible, device_accessible, owning_device> {
 public:
  managed_resource() : managed_resource(current_device) {}
  explicit managed_resource(int device)
      : basic_any_resource(detail::create(weir_managed_resource_create, device)) {}
};

/// The resource that every library in the process uses by default on this device.
inline any_resource<device_accessible> current_resource(int device = current_device) {
  return any_resource<device_accessible>(detail::create(weir_current_resource_get, device));
}

/// Makes a resource current. This releases the one replaced, so it can block.
inline void set_current_resource(const any_resource<device_accessible>& resource,
                                 int device = current_device) {
  check(weir_current_resource_set(device, resource.native_handle()));
}

/// Restores the initial resource, a device_resource.
inline void reset_current_resource(int device = current_device) {
  check(weir_current_resource_reset(device));
}

}  // namespace weir
