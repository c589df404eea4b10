// Standard containers in host-accessible memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory_resource>
#include <weir/resources.hpp>

namespace weir {

/// A standard allocator. It uses the synchronous calls, so no queued work may be using a
/// container's memory when that is freed. An owning handle is kept alive; a ref is borrowed.
template <class T>
class allocator {
 public:
  using value_type = T;
  using resource_type = any_synchronous_resource<host_accessible>;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  allocator() : resource_(host_resource()) {}

  template <class Source,
            std::enable_if_t<std::is_convertible_v<Source, detail::held<resource_type>>, int> = 0>
  allocator(Source&& resource)
      : resource_(detail::held<resource_type>::convert(std::forward<Source>(resource))) {}

  // There is no move: a container goes on using an allocator that it has moved from.
  allocator(const allocator&) = default;
  allocator& operator=(const allocator&) = default;

  template <class U>
  allocator(const allocator<U>& other) noexcept : resource_(other.resource()) {}

  [[nodiscard]] T* allocate(std::size_t count) {
    return static_cast<T*>(resource_.allocate_sync(detail::bytes_of<T>(count), alignof(T)));
  }

  void deallocate(T* ptr, std::size_t count) noexcept {
    resource_.deallocate_sync(ptr, count * sizeof(T), alignof(T));
  }

  const resource_type& resource() const noexcept { return resource_; }

  template <class U>
  bool operator==(const allocator<U>& other) const noexcept {
    return resource_ == other.resource();
  }
  template <class U>
  bool operator!=(const allocator<U>& other) const noexcept {
    return !(*this == other);
  }

 private:
  resource_type resource_;
};

/// A std::pmr::memory_resource, on the same terms as `allocator`.
class pmr_resource final : public std::pmr::memory_resource {
 public:
  using resource_type = any_synchronous_resource<host_accessible>;

  explicit pmr_resource(detail::held<resource_type> resource)
      : resource_(std::move(resource.handle)) {}

  const resource_type& resource() const noexcept { return resource_; }

 private:
  // The standard library takes the result never to be null, also for zero bytes.
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return resource_.allocate_sync(std::max<std::size_t>(bytes, 1), alignment);
  }

  void do_deallocate(void* ptr, std::size_t bytes, std::size_t alignment) override {
    resource_.deallocate_sync(ptr, std::max<std::size_t>(bytes, 1), alignment);
  }

  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
#ifdef __cpp_rtti
    const auto* same_kind = dynamic_cast<const pmr_resource*>(&other);
    return same_kind && resource_ == same_kind->resource_;
#else
    return this == &other;
#endif
  }

  resource_type resource_;
};

}  // namespace weir
