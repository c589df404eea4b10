// RMM's current resource, as weir_current_resource_follow asks for it.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <weir/detail/rmm_conversion.hpp>

namespace weir::detail {
inline namespace WEIR_DETAIL_RMM_NAMESPACE {

/// Before 26.06 RMM's table may point at a resource that has been destroyed, which is harmless
/// until something allocates from it. So nothing here looks behind a pointer.
class rmm_current {
 public:
  /// Call it once `installed` is in RMM's table, so that this ends before that table does.
  static void follow(int device, [[maybe_unused]] weir_resource_ref installed) {
    static rmm_current instance;
    {
      const std::lock_guard<std::mutex> lock(instance.mutex_);
      instance.devices_.insert(device);
#if WEIR_RMM_HAS_BASE_CLASS
      const ::rmm::cuda_device_id id(device);
      instance.installed_[::rmm::mr::get_per_device_resource(id)] = installed;
#endif
    }
    check(weir_current_resource_follow(device, get, &instance, nullptr));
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

#if WEIR_RMM_HAS_BASE_CLASS
  weir_resource_ref borrowed(rmm_base* pointer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto ours = installed_.find(pointer);
    return ours != installed_.end() ? ours->second : device_resource_ref(*pointer).native_handle();
  }

  /// What stands behind each pointer that `install_in_rmm` gave to RMM. Both live for good.
  std::map<const rmm_base*, weir_resource_ref> installed_;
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
    // The library keeps its own resources alive, and trims them.
    const weir_resource_ref ours = forwarding<owner>::target(current);
    if (ours.vtable && !is_users_object(ours)) return ours;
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
