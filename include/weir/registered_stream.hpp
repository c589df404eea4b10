// A stream that is registered for as long as an object lives.
#pragma once

#include <weir/detail/c_calls.hpp>
#include <weir/stream_ref.hpp>

namespace weir {

/// Promises that no graph capture includes a stream while it is registered.
struct never_captured_t {
  explicit never_captured_t() = default;
};
inline constexpr never_captured_t never_captured{};

/// Makes calls on a stream faster; see weir_stream_register. The stream must outlive this object.
class registered_stream {
 public:
  explicit registered_stream(stream_ref stream) : registered_stream(stream, 0) {}
  registered_stream(stream_ref stream, never_captured_t)
      : registered_stream(stream, WEIR_STREAM_NEVER_CAPTURED) {}

  /// Null once it has been moved from.
  weir_stream get() const noexcept { return stream_.get(); }

 private:
  registered_stream(stream_ref stream, std::uint32_t flags) {
    check(weir_stream_register(stream.get(), flags));
    stream_.reset(stream.get());
  }

  detail::unique<CUstream_st, weir_stream_unregister> stream_;
};

}  // namespace weir
