// The C table of functions for a C++ type.
#pragma once

#include <cstring>
#include <exception>
#include <memory>
#include <weir/detail/c_calls.hpp>
#include <weir/detail/methods.hpp>
#include <weir/property.hpp>
#include <weir/stream_ref.hpp>

namespace weir::detail {

/// Where an object's exception waits while the library's frames return, if a C++ caller wants it.
inline thread_local std::exception_ptr* exception_slot = nullptr;

/// Calls a C function that allocates from a user's object, and throws what the object threw.
template <auto Allocate, class... Arguments>
__attribute__((noinline)) void* allocate_or_rethrow(Arguments... arguments) {
  void* ptr;
  std::exception_ptr thrown;
  std::exception_ptr* const outer = std::exchange(exception_slot, &thrown);
  const weir_status status = Allocate(arguments..., &ptr);
  exception_slot = outer;
  if (status != WEIR_OK && thrown) std::rethrow_exception(thrown);
  check(status);
  return ptr;
}

/// The two forms of a table's object: the resource itself, or a std::shared_ptr to it.
template <class R>
struct direct {
  static R& resource(void* object) noexcept { return *static_cast<R*>(object); }
};
template <class R>
struct shared {
  static R& resource(void* object) noexcept { return **static_cast<std::shared_ptr<R>*>(object); }
  static void release(void* object) noexcept { delete static_cast<std::shared_ptr<R>*>(object); }
};

/// How a borrowed object comes to be owned. CCCL's rule is to copy it; by Weir's, it cannot be.
template <class R, class = void>
struct promotion {
  static constexpr bool possible = std::conjunction_v<
      std::bool_constant<is_bridged<R> && !std::is_polymorphic_v<R> && !is_foreign_ref<R>::value>,
      std::is_copy_constructible<R>>;
  static R* retain(R& resource) { return new R(std::as_const(resource)); }
  static void release(R* resource) noexcept { delete resource; }
};

template <class R, class = void>
inline constexpr bool is_comparable = false;
template <class R>
inline constexpr bool
    is_comparable<R, decltype(void(std::declval<const R&>() == std::declval<const R&>()))> = true;

/// These do not depend on the properties, because the library identifies an object by them.
template <class R, template <class> class Form>
struct functions {
  template <class Allocate>
  static weir_status allocating(Allocate allocate) noexcept {
    std::exception_ptr* const slot = std::exchange(exception_slot, nullptr);
    try {
      allocate();
      return WEIR_OK;
    } catch (const std::exception& failure) {
      if (slot) *slot = std::current_exception();
      const weir_status status = status_of_current_exception();
      return foreign_errors<R>::is_out_of_memory(failure) ? WEIR_ERROR_OUT_OF_MEMORY : status;
    } catch (...) {
      if (slot) *slot = std::current_exception();
      return status_of_current_exception();
    }
  }

  static weir_status allocate(void* object, weir_stream stream, std::size_t bytes,
                              std::size_t alignment, void** out) noexcept {
    return allocating([&] {
      *out = ordered_methods<R>::spelling::allocate(Form<R>::resource(object), from_c(stream),
                                                    bytes, alignment);
    });
  }

  static weir_status deallocate(void* object, weir_stream stream, void* ptr, std::size_t bytes,
                                std::size_t alignment) noexcept {
    return contain([&] {
      ordered_methods<R>::spelling::deallocate(Form<R>::resource(object), from_c(stream), ptr,
                                               bytes, alignment);
    });
  }

  static weir_status allocate_sync(void* object, std::size_t bytes, std::size_t alignment,
                                   void** out) noexcept {
    return allocating([&] {
      *out =
          synchronous_methods<R>::spelling::allocate(Form<R>::resource(object), bytes, alignment);
    });
  }

  static weir_status deallocate_sync(void* object, void* ptr, std::size_t bytes,
                                     std::size_t alignment) noexcept {
    return contain([&] {
      synchronous_methods<R>::spelling::deallocate(Form<R>::resource(object), ptr, bytes,
                                                   alignment);
    });
  }

  static std::int32_t equal(void* object, void* other_object,
                            const weir_resource_vtable* other_table) noexcept {
    const R& resource = Form<R>::resource(object);
    if (const auto target = forwarding<std::remove_const_t<R>>::target(resource); target.vtable) {
      return weir_resource_equal(target, {other_object, other_table});
    }
    const R* other = nullptr;
    if (other_table->equal == &functions<R, direct>::equal) {
      other = std::addressof(direct<R>::resource(other_object));
    } else if (other_table->equal == &functions<R, shared>::equal) {
      other = std::addressof(shared<R>::resource(other_object));
    }
    bool same = other == std::addressof(resource);
    if constexpr (is_comparable<R>) {
      if (other && !same) contain([&] { same = static_cast<bool>(resource == *other); });
    }
    return same;
  }

  static weir_status retain(void* object, void** owned) noexcept {
    return contain([&] { *owned = untyped(promotion<R>::retain(direct<R>::resource(object))); });
  }

  static void release(void* object) noexcept { promotion<R>::release(static_cast<R*>(object)); }

  static void* untyped(const R* resource) noexcept {
    return const_cast<std::remove_const_t<R>*>(resource);
  }
};

inline void require_size(const char* property, std::size_t expected, std::size_t size) {
  if (size == expected) return;
  throw invalid_argument(std::string("the property \"") + property + "\" has a value of " +
                         std::to_string(expected) + " bytes, not " + std::to_string(size));
}

inline weir_status copy_target(weir_resource_ref target, void* value, std::size_t size) noexcept {
  if (!target.vtable) return WEIR_ERROR_MISSING_PROPERTY;
  if (!value) return WEIR_OK;
  return contain([&] {
    require_size(WEIR_PROPERTY_FORWARDS_TO, sizeof target, size);
    std::memcpy(value, &target, sizeof target);
  });
}

template <class Property, class R>
weir_status copy_property([[maybe_unused]] const R& resource, void* value, std::size_t size) {
  using Value = property_value_t<Property>;
  if (!value) return WEIR_OK;
  constexpr std::size_t expected =
      std::is_void_v<Value> ? 0 : sizeof(std::conditional_t<std::is_void_v<Value>, char, Value>);
  return contain([&] {
    require_size(property_name<Property>::get(), expected, size);
    if constexpr (!std::is_void_v<Value>) {
      const Value answer = get_property(resource, Property{});
      std::memcpy(value, &answer, sizeof answer);
    }
  });
}

/// Many of RMM's synchronous calls return before the default stream has the memory, so for a
/// bridged device resource the library makes that pair from the other, and waits.
template <class R>
inline constexpr bool uses_own_synchronous_methods =
    std::conjunction_v<std::bool_constant<!(is_stream_ordered_v<R> && is_bridged<R> &&
                                            has_property_v<R, device_accessible>)>,
                       synchronous_methods<R>>;

template <class R, template <class> class Form, class List,
          bool Synchronous = uses_own_synchronous_methods<R>>
struct table;

template <class R, template <class> class Form, class... Properties, bool Synchronous>
struct table<R, Form, property_list<Properties...>, Synchronous> {
  static weir_status property(void* object, const char* name, void* value,
                              std::size_t size) noexcept {
    if (std::strcmp(name, WEIR_PROPERTY_FORWARDS_TO) == 0) {
      return copy_target(forwarding<std::remove_const_t<R>>::target(Form<R>::resource(object)),
                         value, size);
    }
    weir_status status = WEIR_ERROR_MISSING_PROPERTY;
    (void)((std::strcmp(name, property_name<Properties>::get()) == 0 &&
            (status = copy_property<Properties>(Form<R>::resource(object), value, size), true)) ||
           ...);
    return status;
  }

  static constexpr weir_resource_vtable make() noexcept {
    using calls = functions<R, Form>;
    weir_resource_vtable made{};
    made.struct_size = sizeof made;
    if constexpr (is_stream_ordered_v<R>) {
      made.allocate = calls::allocate;
      made.deallocate = calls::deallocate;
    }
    if constexpr (Synchronous) {
      made.allocate_sync = calls::allocate_sync;
      made.deallocate_sync = calls::deallocate_sync;
    }
    made.get_property = property;
    made.equal = calls::equal;
    if constexpr (std::is_same_v<Form<R>, shared<R>>) {
      made.release = shared<R>::release;
    } else if constexpr (promotion<R>::possible) {
      made.retain = calls::retain;
      made.release = calls::release;
    }
    return made;
  }

  static const weir_resource_vtable* get() noexcept {
    static constexpr weir_resource_vtable made = make();
    return &made;
  }
};

/// The table that answers for the wanted properties and for all others that the type reveals.
template <class R, template <class> class Form, class... Wanted>
using table_for = table<R, Form, join_t<properties_of<R>, property_list<Wanted...>>>;

template <class... Wanted, class R>
weir_resource_ref borrow_object(R& resource) noexcept {
  return {functions<R, direct>::untyped(std::addressof(resource)),
          table_for<R, direct, Wanted...>::get()};
}

/// A bridge specialises this where a ref should point at something other than the object itself.
template <class R, class = void>
struct borrowing {
  template <class... Wanted, class Object>
  static weir_resource_ref borrow(Object& resource) noexcept {
    return borrow_object<Wanted...>(resource);
  }
};

template <class... Wanted, class R>
weir_any_resource* own_object(std::shared_ptr<R> resource) {
  auto object = std::make_unique<std::shared_ptr<R>>(std::move(resource));
  auto* owned = result_of<weir_any_resource*>(weir_user_resource_create, object.get(),
                                              table_for<R, shared, Wanted...>::get());
  object.release();
  return owned;
}

/// Weir's own resources are called by the library directly, so their table has no functions.
inline bool is_users_object(weir_resource_ref resource) noexcept {
  return resource.vtable && (resource.vtable->allocate || resource.vtable->allocate_sync);
}

}  // namespace weir::detail
