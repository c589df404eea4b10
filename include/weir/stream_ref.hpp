// A CUDA stream, with no CUDA header.
#pragma once

#include <weir/weir.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <weir/detail/standard.hpp>

// The handle that a null stream stands for here: cudaStreamPerThread or cudaStreamLegacy. A
// function that depends on it takes it as a template argument, so that the linker keeps both
// versions.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define WEIR_DETAIL_NULL_STREAM 2
#else
#define WEIR_DETAIL_NULL_STREAM 1
#endif

namespace weir {
namespace detail {

template <class Stream>
using stream_from_get =
    std::enable_if_t<std::is_same_v<decltype(std::declval<const Stream&>().get()), weir_stream>>;

template <class Stream, class = void>
inline constexpr bool has_stream_getter = false;
template <class Stream>
inline constexpr bool has_stream_getter<Stream, stream_from_get<Stream>> = true;

/// In the C ABI null is always the legacy stream. This is a handle that all code reads that way.
inline weir_stream from_c(weir_stream stream) noexcept {
  return stream ? stream : reinterpret_cast<weir_stream>(1);
}

}  // namespace detail

/// A borrowed stream. It is never null: a null stream becomes cudaStreamLegacy, or
/// cudaStreamPerThread if the code that makes the stream_ref is compiled for per-thread default
/// streams. So it keeps its meaning in code compiled the other way.
class stream_ref {
 public:
  template <std::uintptr_t Null = WEIR_DETAIL_NULL_STREAM>
  stream_ref(std::nullptr_t = nullptr) noexcept : handle_(reinterpret_cast<weir_stream>(Null)) {}

  /// From a cudaStream_t, a cuda::stream_ref, an rmm::cuda_stream_view or the like.
  template <
      class Stream, std::uintptr_t Null = WEIR_DETAIL_NULL_STREAM,
      std::enable_if_t<std::disjunction_v<std::bool_constant<detail::has_stream_getter<Stream>>,
                                          std::is_convertible<const Stream&, weir_stream>>,
                       int> = 0>
  stream_ref(const Stream& stream) noexcept {
    if constexpr (detail::has_stream_getter<Stream>) {
      handle_ = stream.get();
    } else {
      handle_ = stream;
    }
    if (!handle_) handle_ = reinterpret_cast<weir_stream>(Null);
  }

  /// A literal 0 could be a size. Write nullptr.
  stream_ref(int) = delete;

  weir_stream get() const noexcept { return handle_; }
  operator weir_stream() const noexcept { return handle_; }

 private:
  weir_stream handle_;
};

}  // namespace weir
