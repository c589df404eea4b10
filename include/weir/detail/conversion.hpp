// What may become a handle, and the reason when it may not.
#pragma once

#include <memory>
#include <weir/detail/handle.hpp>

/// A conversion that is refused selects a deleted constructor, with one of these as its `Reason`.
namespace weir::refused {

template <class Property>
struct resource_lacks_property;
struct resource_is_synchronous_but_must_be_stream_ordered;
struct ref_to_a_temporary_would_dangle;
struct raw_pointer_cannot_be_owned_so_use_weir_unowned;

}  // namespace weir::refused

namespace weir::detail {

template <class Source>
using bare = std::remove_cv_t<std::remove_reference_t<Source>>;

template <class Source>
struct pointee {};
template <class Resource>
struct pointee<Resource*> {
  using type = Resource;
};
template <class Resource>
struct pointee<std::shared_ptr<Resource>> {
  using type = Resource;
};
template <class Resource, class Deleter>
struct pointee<std::unique_ptr<Resource, Deleter>> {
  using type = Resource;
};

/// The resource in an argument, which is one or is a raw or smart pointer to one.
template <class Source, class = void>
struct source {
  static constexpr bool is_pointer = false;
  using resource = bare<Source>;
  // A const object needs const methods, unless what is used is a copy.
  using borrowed = std::conditional_t<is_foreign_ref<resource>::value, resource,
                                      std::remove_reference_t<Source>>;
};
template <class Source>
struct source<Source, std::void_t<typename pointee<bare<Source>>::type>> {
  static constexpr bool is_pointer = true;
  using resource = typename pointee<bare<Source>>::type;
  using borrowed = resource;
};

template <class Resource>
struct is_resource_class
    : std::conjunction<std::is_class<Resource>,
                       std::disjunction<ordered_methods<Resource>, synchronous_methods<Resource>>> {
};
template <>
struct is_resource_class<void> : std::false_type {};
template <>
struct is_resource_class<const void> : std::false_type {};

template <class... Reasons>
struct first_reason {
  using type = void;
};
template <class Reason, class... Rest>
struct first_reason<Reason, Rest...> {
  using type =
      std::conditional_t<std::is_void_v<Reason>, typename first_reason<Rest...>::type, Reason>;
};

template <bool Holds, class Reason>
using unless = std::conditional_t<Holds, void, Reason>;

/// Its `type` is void if the conversion is allowed, and absent if the source is no resource at all.
template <bool IsResource, class Resource, class Other, ordering Ordering, class... Properties>
struct verdict {};
template <class Resource, class Other, ordering Ordering, class... Properties>
struct verdict<true, Resource, Other, Ordering, Properties...>
    : first_reason<unless<has_property_v<Resource, Properties>,
                          refused::resource_lacks_property<Properties>>...,
                   unless<Ordering == ordering::synchronous || is_stream_ordered_v<Resource>,
                          refused::resource_is_synchronous_but_must_be_stream_ordered>,
                   Other> {};

template <class Source, class Resource = typename source<Source>::borrowed>
inline constexpr bool outlives_the_conversion =
    std::is_lvalue_reference_v<Source> || std::is_pointer_v<bare<Source>> ||
    std::disjunction_v<is_foreign_ref<Resource>,
                       std::is_convertible<Resource*, const synchronous_calls*>>;

template <class Source, ordering Ordering, class... Properties>
using why_not_borrow = typename verdict<
    is_resource_class<typename source<Source>::borrowed>::value, typename source<Source>::borrowed,
    unless<outlives_the_conversion<Source>, refused::ref_to_a_temporary_would_dangle>, Ordering,
    Properties...>::type;

template <class Source, ordering Ordering, class... Properties>
using why_not_own =
    typename verdict<is_resource_class<typename source<Source>::resource>::value,
                     typename source<Source>::resource,
                     unless<!std::is_pointer_v<bare<Source>>,
                            refused::raw_pointer_cannot_be_owned_so_use_weir_unowned>,
                     Ordering, Properties...>::type;

template <class Source, class Self>
using other_than = std::enable_if_t<!std::is_same_v<bare<Source>, Self>, int>;

/// A pointer, another library's ref, or a resource that is not one of Weir's handles.
template <class Type>
using if_foreign = std::enable_if_t<
    std::disjunction_v<std::is_pointer<Type>, is_foreign_ref<Type>,
                       std::conjunction<std::negation<std::is_base_of<synchronous_calls, Type>>,
                                        is_resource_class<Type>>>,
    int>;

template <class Reason>
using if_allowed = std::enable_if_t<std::is_void_v<Reason>, int>;
template <class Reason>
using if_refused = std::enable_if_t<!std::is_void_v<Reason>, long>;

template <template <ordering, class...> class Handle, bool StreamOrdered, class List>
struct with_list;
template <template <ordering, class...> class Handle, bool StreamOrdered, class... Properties>
struct with_list<Handle, StreamOrdered, property_list<Properties...>> {
  using type =
      Handle<StreamOrdered ? ordering::stream_ordered : ordering::synchronous, Properties...>;
};

/// The handle that says all that is known about a source.
template <template <ordering, class...> class Handle, class Source,
          class Resource = typename source<Source>::resource>
using handle_for =
    typename with_list<Handle, is_stream_ordered_v<Resource>, properties_of<Resource>>::type;

}  // namespace weir::detail
