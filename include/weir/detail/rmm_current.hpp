// RMM's current resource, as weir_current_resource_follow asks for it.
#pragma once

#include <algorithm>
#include <list>
#include <mutex>
#include <set>
#include <weir/detail/rmm_conversion.hpp>

namespace weir::detail {
inline namespace WEIR_DETAIL_RMM_NAMESPACE {

class rmm_current {
 public:
  /// Call it once RMM's table of current resources exists, so that this ends before that does.
  static void follow(int device) {
    static rmm_current instance;
    check(weir_current_resource_follow(device, get, &instance, nullptr));
    const std::lock_guard<std::mutex> lock(instance.mutex_);
    instance.devices_.insert(device);
  }

 private:
  /// At exit, or when this code is unloaded.
  ~rmm_current() {
    for (const int device : devices_) (void)weir_current_resource_unfollow(device, this);
  }

  static weir_status get(void* self, int device, weir_resource_ref* out) noexcept {
    return contain(
        [&] { *out = static_cast<rmm_current*>(self)->lasting(::rmm::cuda_device_id(device)); });
  }

  /// One of Weir's resources as itself, since the library keeps those alive and trims them.
  template <class Resource>
  static weir_resource_ref native_behind(const Resource& resource) noexcept {
    const weir_resource_ref target = forwarding<Resource>::target(resource);
    return is_users_object(target) ? weir_resource_ref{} : target;
  }

#if WEIR_RMM_HAS_BASE_CLASS
  static weir_resource_ref borrowed(::rmm::mr::device_memory_resource* pointer) {
    const weir_resource_ref native = native_behind(*pointer);
    return native.vtable ? native : device_resource_ref(*pointer).native_handle();
  }
#endif

#if WEIR_DETAIL_RMM < 2602
  /// These versions only borrow. Both their setters change the ref, and one also the pointer.
  weir_resource_ref lasting(::rmm::cuda_device_id device) {
    auto* const pointer = ::rmm::mr::get_per_device_resource(device);
    const auto words = [](::rmm::device_async_resource_ref ref) {
      return device_resource_ref(ref).native_handle();
    };
    const weir_resource_ref current = words(::rmm::mr::get_per_device_resource_ref(device));
    return current.object == words(pointer).object ? borrowed(pointer) : current;
  }
#else
  using owner = ::cuda::mr::any_resource< ::cuda::mr::device_accessible>;

  /// These versions own their current resource, and destroy it when it is replaced.
  weir_resource_ref lasting(::rmm::cuda_device_id device) {
    const owner current(::rmm::mr::get_per_device_resource_ref(device));
#if WEIR_RMM_HAS_BASE_CLASS
    using view = ::rmm::mr::detail::device_memory_resource_view;
    if (const auto* held = ::cuda::__any_cast<view>(&current)) return borrowed(held->get());
#endif
    if (const weir_resource_ref native = native_behind(current); native.vtable) return native;
    // Never destroyed, since refs to the copies may be used until the process ends.
    static auto* const copies = new std::list<owner>;
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = std::find(copies->begin(), copies->end(), current);
    if (found == copies->end()) {
      copies->push_front(current);
    } else {
      copies->splice(copies->begin(), *copies, found);
    }
    return device_resource_ref(copies->front()).native_handle();
  }
#endif

  std::mutex mutex_;
  std::set<int> devices_;
};

}  // namespace WEIR_DETAIL_RMM_NAMESPACE
}  // namespace weir::detail
