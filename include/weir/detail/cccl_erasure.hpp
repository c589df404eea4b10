// How Weir's types behave once CCCL 3.2 or later has erased them. Left alone, CCCL holds that two
// resources of different types are unequal, and moves a small one out from under its refs.
//
// CCCL has no public way to change either, so this is only for the versions that are known here.
#pragma once

#include <cuda/memory_resource>
#include <cuda/version>
#include <type_traits>
#include <typeinfo>
#include <weir/detail/stand_in.hpp>
#include <weir/weir.hpp>

#define WEIR_DETAIL_CCCL_IS_KNOWN (CCCL_VERSION < 3006000)

#if CCCL_VERSION >= 3002000 && WEIR_DETAIL_CCCL_IS_KNOWN

// CCCL keeps a resource whose move may throw on the heap, where it stays when its owner is moved.
#define WEIR_DETAIL_STAYS_PUT(...) \
  inline constexpr bool cuda::std::is_nothrow_move_constructible_v<weir::__VA_ARGS__> = false
#define WEIR_DETAIL_CLASS_STAYS_PUT(name) \
  template <>                             \
  WEIR_DETAIL_STAYS_PUT(name)
#define WEIR_DETAIL_TEMPLATE_STAYS_PUT(name) \
  template <class First>                     \
  WEIR_DETAIL_STAYS_PUT(name<First>)

template <weir::ordering Ordering, class... Properties>
WEIR_DETAIL_STAYS_PUT(basic_any_resource<Ordering, Properties...>);
WEIR_DETAIL_CLASS_STAYS_PUT(host_resource);
WEIR_DETAIL_CLASS_STAYS_PUT(pinned_resource);
WEIR_DETAIL_CLASS_STAYS_PUT(device_resource);
WEIR_DETAIL_CLASS_STAYS_PUT(managed_resource);
WEIR_DETAIL_CLASS_STAYS_PUT(device_pool);
WEIR_DETAIL_CLASS_STAYS_PUT(pinned_pool);
WEIR_DETAIL_CLASS_STAYS_PUT(driver_pool);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(slab_pool);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(alignment_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(failure_callback_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(limit_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(lock_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(logging_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(prefetch_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(statistics_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(stream_ordered_adaptor);
WEIR_DETAIL_TEMPLATE_STAYS_PUT(tracking_adaptor);
template <class First, class Second>
WEIR_DETAIL_STAYS_PUT(fallback_adaptor<First, Second>);
template <class First, class Second>
WEIR_DETAIL_STAYS_PUT(property_adaptor<First, Second>);
template <class First, class Second>
WEIR_DETAIL_STAYS_PUT(routing_adaptor<First, Second>);

#undef WEIR_DETAIL_TEMPLATE_STAYS_PUT
#undef WEIR_DETAIL_CLASS_STAYS_PUT
#undef WEIR_DETAIL_STAYS_PUT

// Finding a base class from a type_info takes libstdc++.
#if defined(__GLIBCXX__) && !defined(_CCCL_NO_TYPEID) && !defined(_CCCL_USE_TYPEID_FALLBACK)
#define WEIR_DETAIL_SEES_THROUGH_CCCL

namespace weir::detail {

template <class Base>
const Base* base_of(const std::type_info& type, const void* object) noexcept {
  void* base = const_cast<void*>(object);
  return typeid(Base).__do_catch(&type, &base, 1) ? static_cast<const Base*>(base) : nullptr;
}

/// The handle that an erased object is or stands in for, if any.
inline const synchronous_calls* handle_in(const std::type_info& type, const void* object) noexcept {
  if (const auto* holder = base_of<holds_stand_in>(type, object)) return &calls_of(*holder);
  return base_of<synchronous_calls>(type, object);
}

template <class Resource>
bool erased_equal(const void* self, const std::type_info& type, const void* other) {
  if (type == typeid(Resource)) {
    return *static_cast<const Resource*>(self) == *static_cast<const Resource*>(other);
  }
  const synchronous_calls* handle = handle_in(type, other);
  return handle && *handle == *handle_in(typeid(Resource), self);
}

template <class Resource>
using type_info_if_ours =
    std::enable_if_t<is_handle<Resource> || std::is_base_of_v<holds_stand_in, Resource>,
                     const std::type_info&>;

}  // namespace weir::detail

/// The entry for equality in CCCL's table of a type's functions.
template <class Interface, class Resource, auto Override>
inline constexpr auto cuda::__virtual_override_fn<
    bool (*)(const Interface&, weir::detail::type_info_if_ours<Resource>, const void*), Resource,
    Override> = &weir::detail::erased_equal<Resource>;

#endif
#endif
