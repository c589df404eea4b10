// Which types are resources, and how each spelling of their methods is called.
#pragma once

#include <weir/weir.h>

#include <cstddef>
#include <type_traits>
#include <utility>
#include <weir/detail/bridge.hpp>

namespace weir::detail {

/// CCCL 3.1 and later, RMM 25.12 and later.
struct stream_first {
  template <class R>
  static auto allocate(R& r, weir_stream stream, std::size_t bytes, std::size_t alignment)
      -> decltype(r.allocate(stream, bytes, alignment)) {
    return r.allocate(stream, bytes, alignment);
  }
  template <class R>
  static auto deallocate(R& r, weir_stream stream, void* ptr, std::size_t bytes,
                         std::size_t alignment)
      -> decltype(void(r.deallocate(stream, ptr, bytes, alignment))) {
    r.deallocate(stream, ptr, bytes, alignment);
  }
};

/// CCCL before 3.1, and NanoVDB.
struct async_suffix {
  template <class R>
  static auto allocate(R& r, weir_stream stream, std::size_t bytes, std::size_t alignment)
      -> decltype(r.allocate_async(bytes, alignment, stream)) {
    return r.allocate_async(bytes, alignment, stream);
  }
  template <class R>
  static auto deallocate(R& r, weir_stream stream, void* ptr, std::size_t bytes,
                         std::size_t alignment)
      -> decltype(void(r.deallocate_async(ptr, bytes, alignment, stream))) {
    r.deallocate_async(ptr, bytes, alignment, stream);
  }
};

/// NanoVDB 13.0.
struct camel_case {
  template <class R>
  static auto allocate(R& r, weir_stream stream, std::size_t bytes, std::size_t alignment)
      -> decltype(r.allocateAsync(bytes, alignment, stream)) {
    return r.allocateAsync(bytes, alignment, stream);
  }
  template <class R>
  static auto deallocate(R& r, weir_stream stream, void* ptr, std::size_t bytes,
                         std::size_t alignment)
      -> decltype(void(r.deallocateAsync(ptr, bytes, alignment, stream))) {
    r.deallocateAsync(ptr, bytes, alignment, stream);
  }
};

/// RMM's original calls. The library refuses a result that is not aligned as asked.
struct no_alignment {
  template <class R>
  static auto allocate(R& r, weir_stream stream, std::size_t bytes, std::size_t)
      -> decltype(r.allocate(bytes, stream)) {
    return r.allocate(bytes, stream);
  }
  template <class R>
  static auto deallocate(R& r, weir_stream stream, void* ptr, std::size_t bytes, std::size_t)
      -> decltype(void(r.deallocate(ptr, bytes, stream))) {
    r.deallocate(ptr, bytes, stream);
  }
};

/// The synchronous pair of CCCL 3.1 and later.
struct sync_suffix {
  template <class R>
  static auto allocate(R& r, std::size_t bytes, std::size_t alignment)
      -> decltype(r.allocate_sync(bytes, alignment)) {
    return r.allocate_sync(bytes, alignment);
  }
  template <class R>
  static auto deallocate(R& r, void* ptr, std::size_t bytes, std::size_t alignment)
      -> decltype(void(r.deallocate_sync(ptr, bytes, alignment))) {
    r.deallocate_sync(ptr, bytes, alignment);
  }
};

/// The synchronous pair of std::pmr, NanoVDB and CCCL before 3.1.
struct no_stream {
  template <class R>
  static auto allocate(R& r, std::size_t bytes, std::size_t alignment)
      -> decltype(r.allocate(bytes, alignment)) {
    return r.allocate(bytes, alignment);
  }
  template <class R>
  static auto deallocate(R& r, void* ptr, std::size_t bytes, std::size_t alignment)
      -> decltype(void(r.deallocate(ptr, bytes, alignment))) {
    r.deallocate(ptr, bytes, alignment);
  }
};

template <class Spelling, class R, class... Stream>
auto test_spelling(int)
    -> decltype(Spelling::deallocate(std::declval<R&>(), Stream{}..., nullptr, 0, 0),
                std::is_same<decltype(Spelling::allocate(std::declval<R&>(), Stream{}..., 0, 0)),
                             void*>{});
template <class...>
std::false_type test_spelling(...);

template <class Spelling, class R, class... Stream>
struct speaks : decltype(test_spelling<Spelling, R, Stream...>(0)) {
  using spelling = Spelling;
};

/// Each is a bool constant whose `spelling` is the first that the type has.
template <class R>
using ordered_methods = std::conditional_t<
    rounds_sizes<R>::value, speaks<no_alignment, R, weir_stream>,
    std::disjunction<speaks<stream_first, R, weir_stream>, speaks<async_suffix, R, weir_stream>,
                     speaks<no_alignment, R, weir_stream>, speaks<camel_case, R, weir_stream>>>;
template <class R>
using synchronous_methods = std::disjunction<speaks<sync_suffix, R>, speaks<no_stream, R>>;

}  // namespace weir::detail

namespace weir {

/// Whether the type has a stream-ordered pair of allocate and deallocate.
template <class Resource>
inline constexpr bool is_stream_ordered_v = detail::ordered_methods<Resource>::value;

/// Whether the type has a pair of allocate and deallocate of either kind.
template <class Resource>
inline constexpr bool is_resource_v =
    std::disjunction_v<detail::ordered_methods<Resource>, detail::synchronous_methods<Resource>>;

}  // namespace weir
