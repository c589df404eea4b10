// The borrowed handle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <weir/detail/conversion.hpp>

namespace weir {

/// A borrowed resource with these properties: two words, free to copy, and valid as long as the
/// resource lives. It also behaves as the raw pointer that it replaces.
template <ordering Ordering, class... Properties>
class basic_resource_ref : public detail::handle<Ordering, Properties...> {
 public:
  /// Binds to the current device's current resource as it is now, and stays valid when that is
  /// replaced: see weir_current_resource_borrow. Throws if that lacks a property.
  basic_resource_ref(std::nullptr_t = nullptr) {
    this->raw_ = this->checked(detail::result_of<weir_resource_ref>(weir_current_resource_borrow));
  }

  /// Borrows a resource of any type, or the one behind a raw or smart pointer. A null pointer means
  /// the current resource. A ref made from a Weir handle does not depend on that variable.
  template <class Source, detail::other_than<Source, basic_resource_ref> = 0,
            detail::if_allowed<detail::why_not_borrow<Source, Ordering, Properties...>> = 0>
  basic_resource_ref(Source&& source) {
    if constexpr (detail::source<Source>::is_pointer) {
      this->raw_ = source ? borrow(*source) : basic_resource_ref().raw_;
    } else {
      this->raw_ = borrow(source);
    }
  }

  template <class Source, detail::other_than<Source, basic_resource_ref> = 0,
            class Reason = detail::why_not_borrow<Source, Ordering, Properties...>,
            detail::if_refused<Reason> = 0>
  basic_resource_ref(Source&&) = delete;  // Reason says why this resource cannot be passed here.

  /// From the C ABI. Throws if the resource lacks a property.
  explicit basic_resource_ref(weir_resource_ref resource) { this->raw_ = this->checked(resource); }

  const basic_resource_ref* operator->() const noexcept { return this; }
  const basic_resource_ref& operator*() const noexcept { return *this; }

  /// Whether a resource of any type may free this one's memory.
  template <class Resource>
  bool is_equal(const Resource& other) const {
    const basic_resource_ref<ordering::synchronous> ref(const_cast<Resource&>(other));
    return weir_resource_equal(this->raw_, ref.native_handle());
  }

  /// A ref never equals a null pointer, since one became the current resource.
  friend bool operator==(const basic_resource_ref& ref, std::nullptr_t) noexcept { return !ref; }
  friend bool operator==(std::nullptr_t, const basic_resource_ref& ref) noexcept { return !ref; }
  friend bool operator!=(const basic_resource_ref& ref, std::nullptr_t) noexcept { return !!ref; }
  friend bool operator!=(std::nullptr_t, const basic_resource_ref& ref) noexcept { return !!ref; }

  /// With a resource of any other type, a pointer to one, or a ref of RMM's or CCCL's.
  template <class Other, detail::if_foreign<Other> = 0>
  friend bool operator==(const basic_resource_ref& ref, const Other& other) {
    return ref.is_same_as(other);
  }
  template <class Other, detail::if_foreign<Other> = 0>
  friend bool operator==(const Other& other, const basic_resource_ref& ref) {
    return ref.is_same_as(other);
  }
  template <class Other, detail::if_foreign<Other> = 0>
  friend bool operator!=(const basic_resource_ref& ref, const Other& other) {
    return !ref.is_same_as(other);
  }
  template <class Other, detail::if_foreign<Other> = 0>
  friend bool operator!=(const Other& other, const basic_resource_ref& ref) {
    return !ref.is_same_as(other);
  }

  /// To the pointers and handles of RMM and CCCL, once weir/rmm.hpp or weir/cccl.hpp is included.
  /// The result is valid as long as the resource lives, and does not depend on this variable.
  template <class Target,
            class Bridge =
                decltype(bridge_to(detail::preferred{}, detail::tag<std::remove_cv_t<Target>>{},
                                   std::declval<detail::handle<Ordering, Properties...>>())),
            std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  operator Target() const {
    return Bridge::convert(this->raw_, stream_ref());
  }

  template <class Target,
            class Bridge =
                decltype(bridge_to(detail::preferred{}, detail::tag<std::remove_cv_t<Target>*>{},
                                   std::declval<detail::handle<Ordering, Properties...>>())),
            std::uintptr_t = WEIR_DETAIL_NULL_STREAM>
  operator Target&() const {
    return *Bridge::convert(this->raw_, stream_ref());
  }

 private:
  template <class Other>
  bool is_same_as(const Other& other) const {
    if constexpr (std::is_pointer_v<Other>) {
      return other ? is_equal(*other) : !*this;
    } else {
      return is_equal(other);
    }
  }

  template <class Resource>
  static weir_resource_ref borrow(Resource& resource) {
    if constexpr (detail::is_handle<Resource>) {
      return resource.native_handle();
    } else {
      return detail::borrowing<std::remove_const_t<Resource>>::template borrow<Properties...>(
          resource);
    }
  }
};

template <class... Properties>
using resource_ref = basic_resource_ref<ordering::stream_ordered, Properties...>;

template <class... Properties>
using synchronous_resource_ref = basic_resource_ref<ordering::synchronous, Properties...>;

/// The stream-ordered ref, by the name that it has in RMM and had in CCCL before 3.1.
template <class... Properties>
using async_resource_ref = resource_ref<Properties...>;

/// What replaces `rmm::mr::device_memory_resource*`.
using device_resource_ref = resource_ref<device_accessible>;

namespace detail {

template <class Type>
inline constexpr bool is_ref = false;
template <ordering Ordering, class... Properties>
inline constexpr bool is_ref<basic_resource_ref<Ordering, Properties...>> = true;

}  // namespace detail
}  // namespace weir

template <weir::ordering Ordering, class... Properties>
struct std::hash<weir::basic_resource_ref<Ordering, Properties...>> {
  std::size_t operator()(const weir::detail::synchronous_calls& handle) const noexcept {
    return weir_resource_hash(handle.native_handle());
  }
};
