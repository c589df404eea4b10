// The calls and the compile-time properties that every ref and owning handle has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <weir/detail/erase.hpp>

namespace weir {

/// What an allocation is aligned to unless it asks otherwise.
inline constexpr std::size_t default_alignment = 256;

/// As a device ordinal: the calling thread's current device.
inline constexpr int current_device = -1;

/// Whether a handle has the stream-ordered calls as well as the synchronous ones.
enum class ordering { synchronous, stream_ordered };

/// Where a live block starts, and the size that was asked for.
struct found_block {
  void* start;
  std::size_t bytes;
};

namespace detail {

/// Raises an alignment. One that is not a power of two is left for the library to refuse.
constexpr std::size_t at_least(std::size_t alignment, std::size_t least) noexcept {
  if (alignment == 0) alignment = default_alignment;
  return alignment < least && (alignment & (alignment - 1)) == 0 ? least : alignment;
}

/// weir.h gives each call's ordering, blocking and errors. A free never throws: one that is
/// refused changes nothing, and says so on standard error.
class synchronous_calls {
 public:
  /// NanoVDB asks this of a resource.
  static constexpr std::size_t DEFAULT_ALIGNMENT = default_alignment;

  [[nodiscard]] void* allocate_sync(std::size_t bytes,
                                    std::size_t alignment = default_alignment) const {
    return allocate_by<weir_allocate_sync>(bytes, alignment);
  }

  void deallocate_sync(void* ptr, std::size_t bytes,
                       std::size_t alignment = default_alignment) const noexcept {
    report_free(weir_deallocate_sync(raw_, ptr, bytes, alignment));
  }

  /// The synchronous pair as CCCL spelled it before 3.1.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment) const {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* ptr, std::size_t bytes, std::size_t alignment) const noexcept {
    deallocate_sync(ptr, bytes, alignment);
  }

  /// The live block that contains an address, if there is one. Throws if the resource keeps no
  /// record of its blocks.
  std::optional<found_block> find_block(const void* inside) const {
    found_block found{};
    const weir_status status = weir_find_block(raw_, inside, &found.start, &found.bytes);
    if (status == WEIR_ERROR_INVALID_ARGUMENT && *this) return std::nullopt;
    check(status);
    return found;
  }

  /// For the C ABI. It is valid as long as the resource lives, through any owner.
  weir_resource_ref native_handle() const noexcept { return raw_; }

  /// False for an owning handle that is empty, and for a ref to one.
  explicit operator bool() const noexcept { return raw_.vtable != nullptr; }

  /// Whether each may free the other's memory. Two empty handles are equal.
  friend bool operator==(const synchronous_calls& a, const synchronous_calls& b) noexcept {
    return (!a && !b) || weir_resource_equal(a.raw_, b.raw_);
  }
  friend bool operator!=(const synchronous_calls& a, const synchronous_calls& b) noexcept {
    return !(a == b);
  }

  /// For sorted containers: see weir_resource_less. An empty handle comes first.
  friend bool operator<(const synchronous_calls& a, const synchronous_calls& b) noexcept {
    return a && b ? weir_resource_less(a.raw_, b.raw_) : !a && b;
  }
  friend bool operator>(const synchronous_calls& a, const synchronous_calls& b) noexcept {
    return b < a;
  }
  friend bool operator<=(const synchronous_calls& a, const synchronous_calls& b) noexcept {
    return !(b < a);
  }
  friend bool operator>=(const synchronous_calls& a, const synchronous_calls& b) noexcept {
    return !(a < b);
  }

  /// Prints an address: for a ref made from a pointer, that pointer.
  template <class Char, class Traits>
  friend std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& out,
                                                      const synchronous_calls& handle) {
    return out << handle.raw_.object;
  }

 protected:
  template <auto Allocate, class... Arguments>
  void* allocate_by(Arguments... arguments) const {
    if (is_users_object(raw_)) return allocate_or_rethrow<Allocate>(raw_, arguments...);
    return result_of<void*>(Allocate, raw_, arguments...);
  }

  weir_resource_ref raw_{};
};

// A stream_ref is never null, so it makes no difference whether weir.h has wrapped the C calls for
// per-thread default streams in the copy of an inline function that the linker keeps.
class stream_ordered_calls : public synchronous_calls {
 public:
  using synchronous_calls::allocate;
  using synchronous_calls::deallocate;

  [[nodiscard]] void* allocate(stream_ref stream, std::size_t bytes,
                               std::size_t alignment = default_alignment) const {
    return allocate_by<weir_allocate>(stream.get(), bytes, alignment);
  }

  void deallocate(stream_ref stream, void* ptr, std::size_t bytes,
                  std::size_t alignment = default_alignment) const noexcept {
    report_free(weir_deallocate(raw_, stream.get(), ptr, bytes, alignment));
  }

  /// As `deallocate`, for a resource that can find its blocks. The parentheses keep a
  /// function-like `free` macro away.
  void(free)(stream_ref stream, void* ptr) const noexcept {
    report_free(weir_free(raw_, stream.get(), ptr));
  }

  /// Declares that `stream` also uses the block, so that its free waits for that stream too.
  void record_stream(stream_ref stream, void* ptr) const {
    check(weir_record_stream(raw_, stream.get(), ptr));
  }

  /// The same for a stream that may be destroyed before the block is freed.
  void record_stream_weak(stream_ref stream, void* ptr) const {
    check(weir_record_stream_weak(raw_, stream.get(), ptr));
  }

  /// The stream-ordered pair as device_memory_resource spelled it.
  [[nodiscard]] void* allocate(std::size_t bytes, stream_ref stream = {}) const {
    return allocate(stream, bytes);
  }
  void deallocate(void* ptr, std::size_t bytes, stream_ref stream = {}) const noexcept {
    deallocate(stream, ptr, bytes);
  }

  /// The stream-ordered pair as CCCL spelled it before 3.1.
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment,
                                     stream_ref stream) const {
    return allocate(stream, bytes, alignment);
  }
  [[nodiscard]] void* allocate_async(std::size_t bytes, stream_ref stream) const {
    return allocate(stream, bytes);
  }
  void deallocate_async(void* ptr, std::size_t bytes, std::size_t alignment,
                        stream_ref stream) const noexcept {
    deallocate(stream, ptr, bytes, alignment);
  }
  void deallocate_async(void* ptr, std::size_t bytes, stream_ref stream) const noexcept {
    deallocate(stream, ptr, bytes);
  }

  /// In these calls a literal 0 can only be the null stream.
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment,
                                     std::nullptr_t) const {
    return allocate(stream_ref(), bytes, alignment);
  }
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::nullptr_t) const {
    return allocate(stream_ref(), bytes);
  }
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  void deallocate_async(void* ptr, std::size_t bytes, std::size_t alignment,
                        std::nullptr_t) const noexcept {
    deallocate(stream_ref(), ptr, bytes, alignment);
  }
  template <std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  void deallocate_async(void* ptr, std::size_t bytes, std::nullptr_t) const noexcept {
    deallocate(stream_ref(), ptr, bytes);
  }
};

template <class Resource>
inline constexpr bool is_handle = std::is_base_of_v<synchronous_calls, Resource>;

template <ordering Ordering, class... Properties>
class handle : public std::conditional_t<Ordering == ordering::stream_ordered, stream_ordered_calls,
                                         synchronous_calls> {
 public:
  using properties = property_list<Properties...>;

  template <class Property, std::enable_if_t<is_among<Property, Properties...>, int> = 0>
  friend property_value_t<Property> get_property([[maybe_unused]] const handle& self, Property) {
    if constexpr (!std::is_void_v<property_value_t<Property>>) {
      property_value_t<Property> value{};
      check(weir_resource_get_property(self.native_handle(), property_name<Property>::get(), &value,
                                       sizeof value));
      return value;
    }
  }

 protected:
  /// Throws unless the resource is all that this type says.
  static weir_resource_ref checked(weir_resource_ref resource) {
    const char* const names[] = {property_name<Properties>::get()..., WEIR_PROPERTY_STREAM_ORDERED};
    const std::size_t count = sizeof...(Properties) + (Ordering == ordering::stream_ordered);
    return result_of<weir_resource_ref>(weir_resource_ref_narrow, resource, +names, count);
  }
};

}  // namespace detail

/// Asks the resource itself, so it finds a property that the handle's type has dropped. Gives a
/// bool, or a std::optional for a property with a value.
template <class Property>
auto try_get_property(const detail::synchronous_calls& resource, Property) {
  const char* name = detail::property_name<Property>::get();
  using Value = detail::property_value_t<Property>;
  if constexpr (std::is_void_v<Value>) {
    return weir_resource_has_property(resource.native_handle(), name);
  } else {
    Value value{};
    const auto status =
        weir_resource_get_property(resource.native_handle(), name, &value, sizeof value);
    if (status == WEIR_ERROR_MISSING_PROPERTY) return std::optional<Value>();
    check(status);
    return std::optional<Value>(value);
  }
}

/// The checked conversion to a ref or any_resource with more properties, or a stream-ordered one.
/// Throws an error with WEIR_ERROR_MISSING_PROPERTY that names what the resource lacks.
template <class Target>
Target resource_cast(const detail::synchronous_calls& resource) {
  return Target(resource.native_handle());
}

/// As resource_cast, but gives nothing if the resource lacks a property.
template <class Target>
std::optional<Target> try_resource_cast(const detail::synchronous_calls& resource) {
  try {
    return resource_cast<Target>(resource);
  } catch (const error& failure) {
    if (failure.status() != WEIR_ERROR_MISSING_PROPERTY) throw;
    return std::nullopt;
  }
}

}  // namespace weir
