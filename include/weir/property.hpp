// Properties: tag types that state facts about a resource.
//
// A type has the property P if `get_property(const Type&, P)` is found by argument-dependent
// lookup: as a friend, or in the namespace of the type or of P. A property with a value declares a
// trivially copyable `value_type`. Its name in the C ABI is its `static constexpr const char* name`
// or, without one, the type's qualified name.
#pragma once

#include <weir/weir.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <weir/detail/bridge.hpp>

namespace weir {

/// The CPU can read and write the memory.
struct host_accessible {
  static constexpr const char* name = WEIR_PROPERTY_HOST_ACCESSIBLE;
};

/// Kernels can read and write the memory.
struct device_accessible {
  static constexpr const char* name = WEIR_PROPERTY_DEVICE_ACCESSIBLE;
};

/// The ordinal of the device that owns the memory.
struct owning_device {
  using value_type = int;
  static constexpr const char* name = WEIR_PROPERTY_DEVICE;
};

/// CUDA's IPC handles work on each block.
struct ipc_capable {
  static constexpr const char* name = WEIR_PROPERTY_IPC;
};

/// A pool's `share` works on each block.
struct shareable {
  static constexpr const char* name = WEIR_PROPERTY_SHAREABLE;
};

/// At least one other device can be given access to the memory.
struct peer_capable {
  static constexpr const char* name = WEIR_PROPERTY_PEER_ACCESS;
};

/// The memory can be registered for GPUDirect RDMA.
struct rdma_capable {
  static constexpr const char* name = WEIR_PROPERTY_RDMA;
};

/// As a resource's member type `properties`: its own properties, to be kept whenever it is erased.
template <class... Properties>
struct property_list {};

namespace detail {

template <class Property, class... Properties>
inline constexpr bool is_among = (std::is_same_v<Property, Properties> || ...);

template <class Property, class = void>
struct property_value {
  using type = void;
};
template <class Property>
struct property_value<Property, std::void_t<typename Property::value_type>> {
  using type = typename Property::value_type;
  static_assert(std::is_trivially_copyable_v<type> && std::is_default_constructible_v<type>,
                "a property's value crosses the C ABI, so it must be trivially copyable and "
                "default-constructible");
};
template <class Property>
using property_value_t = typename property_value<Property>::type;

template <class Resource, class Property, class = void>
struct declares : std::false_type {};
template <class Resource, class Property>
struct declares<Resource, Property,
                decltype(void(get_property(std::declval<const Resource&>(), Property{})))>
    : std::true_type {};

/// Whether the type states what can reach its memory only in a bridged library's terms.
template <class Resource>
inline constexpr bool is_bridged =
    !declares<Resource, host_accessible>::value && !declares<Resource, device_accessible>::value &&
    (bridged_property<Resource, host_accessible>::value ||
     bridged_property<Resource, device_accessible>::value);

template <class Named>
const char* signature_with() {
  return __PRETTY_FUNCTION__;
}

template <class Property, class = void>
struct property_name {
  static const char* get() {
    // Never destroyed, since static destructors may ask for it.
    static const std::string* const name = [] {
      const std::string_view signature = signature_with<Property>();
      const auto start = signature.find("= ") + 2;
      return new std::string(signature.substr(start, signature.size() - 1 - start));
    }();
    return name->c_str();
  }
};
template <class Property>
struct property_name<Property, std::void_t<decltype(Property::name)>> {
  static const char* get() { return Property::name; }
};

template <class... Lists>
struct join {};
template <class... Kept>
struct join<property_list<Kept...>> {
  using type = property_list<Kept...>;
};
template <class... Kept, class... Rest>
struct join<property_list<Kept...>, property_list<>, Rest...>
    : join<property_list<Kept...>, Rest...> {};
template <class... Kept, class Next, class... Others, class... Rest>
struct join<property_list<Kept...>, property_list<Next, Others...>, Rest...>
    : join<std::conditional_t<is_among<Next, Kept...>, property_list<Kept...>,
                              property_list<Kept..., Next>>,
           property_list<Others...>, Rest...> {};

/// The lists' properties in order, each once.
template <class... Lists>
using join_t = typename join<property_list<>, Lists...>::type;

}  // namespace detail

/// Whether the type is known at compile time to have the property.
template <class Resource, class Property>
inline constexpr bool has_property_v =
    std::disjunction_v<detail::declares<Resource, Property>,
                       detail::bridged_property<std::remove_cv_t<Resource>, Property>>;

namespace detail {

template <class Resource, class... Candidates>
using those_of = join_t<std::conditional_t<has_property_v<Resource, Candidates>,
                                           property_list<Candidates>, property_list<>>...>;

template <class Resource, class = void>
struct listed_properties {
  using type = property_list<>;
};
template <class Resource>
struct listed_properties<Resource, std::void_t<join_t<typename Resource::properties>>> {
  using type = typename Resource::properties;
};

/// All that can be found out about a type without being told what to ask.
template <class Resource>
using properties_of = join_t<typename listed_properties<Resource>::type,
                             those_of<Resource, host_accessible, device_accessible, owning_device,
                                      ipc_capable, peer_capable, rdma_capable>>;

}  // namespace detail
}  // namespace weir
