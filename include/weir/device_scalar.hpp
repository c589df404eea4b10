// One value in device memory.
#pragma once

#include <weir/buffer.hpp>

namespace weir {

/// It holds its resource and keeps its stream as a buffer does.
template <class T>
class device_scalar {
 public:
  using value_type = T;

  /// Uninitialised.
  explicit device_scalar(stream_ref stream) : storage_(stream, 1) {}
  device_scalar(stream_ref stream, detail::held<any_resource<device_accessible>> resource)
      : storage_(stream, std::move(resource), 1) {}

  device_scalar(stream_ref stream, detail::held<any_resource<device_accessible>> resource,
                const T& value)
      : device_scalar(stream, std::move(resource)) {
    set_value(value);
  }

  /// Waits for the work queued on the stream so far.
  T value() const {
    T result;
    storage_.read(&result, 1);
    storage_.wait();
    return result;
  }

  /// In stream order. The argument is read during the call, so it may be a temporary.
  void set_value(const T& value) { storage_.fill(value); }

  T* data() noexcept { return storage_.data(); }
  const T* data() const noexcept { return storage_.data(); }

  stream_ref stream() const noexcept { return storage_.stream(); }
  void set_stream(stream_ref stream) { storage_.set_stream(stream); }

 private:
  buffer<T> storage_;
};

}  // namespace weir
