// What a bridge header can teach the core about another library's types.
#pragma once

#include <weir/weir.h>

#include <exception>
#include <type_traits>
#include <weir/detail/standard.hpp>

namespace weir::detail {

/// The type has the other library's tag for one of Weir's properties.
template <class Resource, class Property, class = void>
struct bridged_property : std::false_type {};

/// The type is itself a borrowed reference, so a ref must not point at the variable that holds it.
template <class Resource>
struct is_foreign_ref : std::false_type {};

/// The type's calls that take an alignment change the size, so its other calls are the ones to use.
template <class Resource, class = void>
struct rounds_sizes : std::false_type {};

/// Recognises an out-of-memory exception that is not a std::bad_alloc.
template <class Resource, class = void>
struct foreign_errors {
  static bool is_out_of_memory(const std::exception&) noexcept { return false; }
};

/// The Weir resource that an object merely forwards to, or the null ref.
template <class Resource, class = void>
struct forwarding {
  static weir_resource_ref target(const Resource&) noexcept { return {}; }
};

/// `bridge_to(preferred, tag<Target>, ref)` is declared by a bridge for each type that a ref
/// converts to. It names a class with `static Target convert(weir_resource_ref, stream_ref)`, whose
/// second argument is what a null stream is to mean.
template <class Target>
struct tag {};
struct fallback {};
struct preferred : fallback {};

}  // namespace weir::detail
