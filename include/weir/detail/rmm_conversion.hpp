// RMM's resources, pointers and refs as Weir's refs, and Weir's refs as RMM's.
#pragma once

#include <weir/rmm_resource.hpp>

namespace weir::detail {

template <class Handle>
using if_for_rmm =
    std::enable_if_t<is_stream_ordered_v<Handle> && has_property_v<Handle, device_accessible>, int>;

template <>
struct forwarding<rmm_resource> {
  static weir_resource_ref target(const rmm_resource& resource) noexcept {
    return calls_of(resource).native_handle();
  }
};

#if WEIR_RMM_HAS_BASE_CLASS

using rmm_base = ::rmm::mr::device_memory_resource;

template <>
struct forwarding<rmm_base> {
  static weir_resource_ref target(const rmm_base& resource) noexcept {
    const auto* ours = dynamic_cast<const rmm_resource*>(&resource);
    return ours ? forwarding<rmm_resource>::target(*ours) : weir_resource_ref{};
  }
};

#if WEIR_DETAIL_RMM < 2512
template <class Resource>
struct rounds_sizes<Resource, std::enable_if_t<std::is_convertible_v<Resource*, const rmm_base*>>>
    : std::true_type {};
#endif

/// A resource is borrowed by its base unless that would lose a property, so that the refs from
/// both kinds of pointer are equal and give the same pointer back.
template <class Resource>
struct borrowing<Resource, std::enable_if_t<std::is_convertible_v<Resource*, const rmm_base*>>> {
  template <class... Wanted>
  static weir_resource_ref borrow(Resource& resource) noexcept {
    using known = join_t<properties_of<Resource>, property_list<from_cccl_t<Wanted>...>>;
    constexpr bool only_the_base = std::is_same_v<known, property_list<device_accessible>>;
    return borrow_object<Wanted...>(
        static_cast<std::conditional_t<only_the_base, rmm_base, Resource>&>(resource));
  }
};

/// The pointer that the ref was made from, or else a stand-in.
template <class StandIn>
struct through_pointer {
  static rmm_base* convert(weir_resource_ref resource, stream_ref null_stream) {
    if (resource.vtable && resource.vtable->allocate == functions<rmm_base, direct>::allocate) {
      return static_cast<rmm_base*>(resource.object);
    }
    return &stand_in_for<StandIn>(resource, null_stream);
  }
};

template <class Handle, if_for_rmm<Handle> = 0>
through_pointer<rmm_resource> bridge_to(preferred, tag<rmm_base*>, const Handle&);
template <class Handle, if_for_rmm<Handle> = 0>
through_pointer<rmm_resource> bridge_to(preferred, tag<const rmm_base*>, const Handle&);

/// These versions wrap CCCL's refs in classes of their own.
template <class Type>
struct rmm_wrapper {};
template <class Ref>
struct rmm_wrapper<::rmm::detail::cccl_resource_ref<Ref>> {
  using wrapped = Ref;
};
template <class Ref>
struct rmm_wrapper<::rmm::detail::cccl_async_resource_ref<Ref>> {
  using wrapped = Ref;
};

template <class Ref>
struct is_foreign_ref<::rmm::detail::cccl_resource_ref<Ref>> : std::true_type {};
template <class Ref>
struct is_foreign_ref<::rmm::detail::cccl_async_resource_ref<Ref>> : std::true_type {};

template <class Wrapper>
struct borrowing<Wrapper, std::void_t<typename rmm_wrapper<Wrapper>::wrapped>> {
  using Ref = typename rmm_wrapper<Wrapper>::wrapped;

  template <class... Wanted>
  static weir_resource_ref borrow(const Wrapper& wrapper) {
    if constexpr (std::is_base_of_v<Ref, Wrapper>) {
      return borrowing<Ref>::template borrow<Wanted...>(wrapper);
    } else {
      // Given a device_memory_resource, this wrapper's ref points into the wrapper.
      struct opened : Wrapper {
        explicit opened(const Wrapper& source) : Wrapper(source) {}
        using Wrapper::ref_;
        using Wrapper::view_;
      } const copy(wrapper);
      if (!copy.view_) return borrowing<Ref>::template borrow<Wanted...>(copy.ref_);
      if constexpr (has_property_v<Wrapper, host_accessible>) {
        return borrow_object<Wanted...>(intern<Wrapper>(copy.view_->get(), wrapper));
      } else {
        return borrow_object<Wanted...>(*copy.view_->get());
      }
    }
  }
};

template <class Wrapper, class StandIn>
struct through_wrapper {
  static Wrapper convert(weir_resource_ref resource, stream_ref null_stream) {
    using Ref = typename rmm_wrapper<Wrapper>::wrapped;
    if constexpr (has_property_v<Ref, host_accessible>) {
      using Object = typename cccl_handle<Ref>::template with_tags<cccl_stand_in>;
      return Wrapper(through_stand_in<Ref, Object>::convert(resource, null_stream));
    } else {
      return Wrapper(*through_pointer<StandIn>::convert(resource, null_stream));
    }
  }
};

template <class Wrapper, ordering Ordering, class... Properties,
          if_cccl_takes<typename rmm_wrapper<Wrapper>::wrapped, Ordering, Properties...> = 0>
through_wrapper<Wrapper, rmm_resource> bridge_to(preferred, tag<Wrapper>,
                                                 const handle<Ordering, Properties...>&);

#else

/// RMM's device refs are CCCL's, and their users catch RMM's exceptions.
template <
    class Target, class Handle, if_for_rmm<Handle> = 0,
    std::enable_if_t<std::is_same_v<typename cccl_handle<Target>::template with_tags<property_list>,
                                    property_list<::cuda::mr::device_accessible>>,
                     int> = 0>
through_stand_in<Target, rmm_resource> bridge_to(preferred, tag<Target>, const Handle&);

#endif

}  // namespace weir::detail

#if WEIR_DETAIL_RMM >= 2602 && WEIR_RMM_HAS_BASE_CLASS
/// These wrappers point at any resource variable, except the kinds of ref that they pass by.
template <weir::ordering Ordering, class... Properties>
inline constexpr bool rmm::detail::is_specialization_of_v<
    weir::basic_resource_ref<Ordering, Properties...>, cuda::mr::resource_ref> = true;
template <class Ref>
inline constexpr bool
    rmm::detail::is_specialization_of_v<weir::owning_ref<Ref>, cuda::mr::resource_ref> = true;
#endif
