// Weir as the ResourceT of NanoVDB's CUDA builders, and NanoVDB's resources as Weir's. It needs no
// NanoVDB header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <weir/resources.hpp>

namespace nanovdb::cuda {
class DeviceResource;
class MallocResource;
class PinnedResource;
template <class>
struct AsyncFromSync;
template <class>
struct ResourceRef;
}  // namespace nanovdb::cuda

namespace weir {
namespace detail {

template <>
struct bridged_property<::nanovdb::cuda::DeviceResource, device_accessible> : std::true_type {};
template <>
struct bridged_property<::nanovdb::cuda::MallocResource, device_accessible> : std::true_type {};
template <>
struct bridged_property<::nanovdb::cuda::PinnedResource, device_accessible> : std::true_type {};
template <>
struct bridged_property<::nanovdb::cuda::PinnedResource, host_accessible> : std::true_type {};

/// NanoVDB's wrappers reach the same memory as what they wrap.
template <class Wrapped, class Property>
using same_access_as = std::bool_constant<is_among<Property, host_accessible, device_accessible> &&
                                          has_property_v<Wrapped, Property>>;
template <class Wrapped, class Property>
struct bridged_property<::nanovdb::cuda::AsyncFromSync<Wrapped>, Property>
    : same_access_as<Wrapped, Property> {};
template <class Wrapped, class Property>
struct bridged_property<::nanovdb::cuda::ResourceRef<Wrapped>, Property>
    : same_access_as<Wrapped, Property> {};

/// NanoVDB keeps one default-made resource for the whole process, and frees through it on any
/// device and at any time. So each block remembers, and keeps alive, the resource that served it.
class served_blocks {
 public:
  struct block {
    any_resource<device_accessible> resource;
    std::size_t bytes;
    std::size_t alignment;
  };

  WEIR_DETAIL_VISIBLE static served_blocks& instance() {
    // Never destroyed, since static destructors may free.
    static auto* const blocks = new served_blocks;
    return *blocks;
  }

  void add(void* ptr, const block& served) {
    const std::lock_guard<std::mutex> lock(mutex_);
    blocks_.insert_or_assign(ptr, served);
  }

  std::optional<block> take(void* ptr) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    auto found = blocks_.extract(ptr);
    if (found) return std::move(found.mapped());
    weir_set_last_error_message("the pointer is not a live block of a weir::nanovdb_resource");
    report_free(WEIR_ERROR_INVALID_ARGUMENT);
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<void*, block> blocks_;
};

}  // namespace detail

/// A default-made one allocates from whichever resource is current at each call. If none has been
/// set, it makes a device pool current, as weir_current_resource_prepare does. Any instance may
/// free any other's blocks. A failure throws, as NanoVDB requires.
class nanovdb_resource {
 public:
  static constexpr std::size_t DEFAULT_ALIGNMENT = default_alignment;

  nanovdb_resource() = default;
  explicit nanovdb_resource(detail::held<any_resource<device_accessible>> resource)
      : resource_(std::move(resource.handle)) {}

  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment,
                                     stream_ref stream) const {
    const block served = choose(bytes, alignment);
    return remember(served.resource.allocate(stream, bytes, alignment), served, stream);
  }

  void deallocate_async(void* ptr, std::size_t, std::size_t, stream_ref stream) const noexcept {
    if (const auto served = forget(ptr)) {
      served->resource.deallocate(stream, ptr, served->bytes, served->alignment);
    }
  }

  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment) const {
    const block served = choose(bytes, alignment);
    return remember(served.resource.allocate_sync(bytes, alignment), served, std::nullopt);
  }

  void deallocate(void* ptr, std::size_t, std::size_t) const noexcept {
    if (const auto served = forget(ptr)) {
      served->resource.deallocate_sync(ptr, served->bytes, served->alignment);
    }
  }

  /// The static pair that OpenVDB 13.0 calls.
  [[nodiscard]] static void* allocateAsync(std::size_t bytes, std::size_t alignment,
                                           stream_ref stream) {
    return nanovdb_resource().allocate_async(bytes, alignment, stream);
  }
  static void deallocateAsync(void* ptr, std::size_t bytes, std::size_t alignment,
                              stream_ref stream) noexcept {
    nanovdb_resource().deallocate_async(ptr, bytes, alignment, stream);
  }

  /// The same four calls with a literal 0 for the null stream.
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment,
                                     std::nullptr_t) const {
    return allocate_async(bytes, alignment, stream_ref());
  }
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  void deallocate_async(void* ptr, std::size_t bytes, std::size_t alignment,
                        std::nullptr_t) const noexcept {
    deallocate_async(ptr, bytes, alignment, stream_ref());
  }
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  [[nodiscard]] static void* allocateAsync(std::size_t bytes, std::size_t alignment,
                                           std::nullptr_t) {
    return allocateAsync(bytes, alignment, stream_ref());
  }
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  static void deallocateAsync(void* ptr, std::size_t bytes, std::size_t alignment,
                              std::nullptr_t) noexcept {
    deallocateAsync(ptr, bytes, alignment, stream_ref());
  }

  friend bool operator==(const nanovdb_resource&, const nanovdb_resource&) noexcept { return true; }
  friend bool operator!=(const nanovdb_resource&, const nanovdb_resource&) noexcept {
    return false;
  }

  friend void get_property(const nanovdb_resource&, device_accessible) noexcept {}

 private:
  using block = detail::served_blocks::block;

  block choose(std::size_t bytes, std::size_t alignment) const {
    return {resource_ ? resource_ : prepared(), bytes, alignment};
  }

  static any_resource<device_accessible> prepared() {
    return any_resource<device_accessible>(
        detail::create(weir_current_resource_prepare, current_device));
  }

  static void* remember(void* ptr, const block& served, std::optional<stream_ref> stream) {
    try {
      if (ptr) detail::served_blocks::instance().add(ptr, served);
      return ptr;
    } catch (...) {
      stream ? served.resource.deallocate(*stream, ptr, served.bytes, served.alignment)
             : served.resource.deallocate_sync(ptr, served.bytes, served.alignment);
      throw;
    }
  }

  static std::optional<block> forget(void* ptr) noexcept {
    return ptr ? detail::served_blocks::instance().take(ptr) : std::nullopt;
  }

  any_resource<device_accessible> resource_;
};

}  // namespace weir
