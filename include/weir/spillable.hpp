// A buffer whose memory Weir may move. weir.h describes each call.
#pragma once

#include <cstddef>
#include <cstdio>
#include <utility>
#include <weir/buffer.hpp>

namespace weir {

/// Where a spillable buffer's data is.
enum class location : weir_location {
  device = WEIR_LOCATION_DEVICE,
  pinned = WEIR_LOCATION_PINNED,
  host = WEIR_LOCATION_HOST,
  disk = WEIR_LOCATION_DISK,
};

/// Any number of threads may use it at once.
template <class T>
class spillable {
 public:
  /// The data, held in device memory until this is destroyed. The spillable and the stream must
  /// outlive it.
  class acquisition {
   public:
    acquisition(acquisition&& other) noexcept
        : owner_(std::exchange(other.owner_, nullptr)),
          stream_(other.stream_),
          data_(std::exchange(other.data_, nullptr)) {}

    ~acquisition() {
      if (owner_ && weir_spillable_give_back(owner_, stream_.get()) != WEIR_OK) {
        std::fprintf(stderr, "weir: a buffer was not given back: %s\n", weir_last_error_message());
      }
    }

    T* data() const noexcept { return data_; }
    std::size_t size() const noexcept { return weir_spillable_size(owner_) / sizeof(T); }
    T* begin() const noexcept { return data_; }
    T* end() const noexcept { return data_ + size(); }

   private:
    friend spillable;

    acquisition(const weir_spillable* owner, stream_ref stream)
        : owner_(owner),
          stream_(stream),
          data_(static_cast<T*>(
              detail::result_of<void*>(weir_spillable_acquire, owner, stream.get()))) {}

    const weir_spillable* owner_;
    stream_ref stream_;
    T* data_;
  };

  spillable() = default;

  /// From a buffer of a BufferResource's. If that fails, the argument is as it was.
  template <class Resource>
  explicit spillable(buffer<T, Resource>&& source)
      : c_(detail::result_of<weir_spillable*>(weir_spillable_create, source.native_handle())) {
    (void)source.release();
  }

  /// For work queued on `stream` while the result lives.
  [[nodiscard]] acquisition acquire(stream_ref stream) const { return {c_.get(), stream}; }

  void spill() const { check(weir_spillable_spill(c_.get())); }

  /// These queue a move and do not block. `wait` blocks until it is over, and throws if it failed.
  void spill_async() const { check(weir_spillable_spill_async(c_.get())); }
  void prefetch() const { check(weir_spillable_prefetch(c_.get())); }
  void wait() const { check(weir_spillable_wait(c_.get())); }

  /// An ordinary buffer again, in whichever memory it is.
  any_buffer<T> into_buffer(stream_ref stream) && {
    auto* native =
        detail::result_of<weir_buffer*>(weir_spillable_into_buffer, c_.get(), stream.get());
    (void)c_.release();
    return any_buffer<T>::adopt(native);
  }

  std::size_t size() const noexcept { return weir_spillable_size(c_.get()) / sizeof(T); }

  weir::location location() const {
    return weir::location{detail::result_of<weir_location>(weir_spillable_get_location, c_.get())};
  }

  /// A buffer on the disk has the host's.
  weir::memory_type memory_type() const {
    return weir::memory_type{
        detail::result_of<weir_memory_type>(weir_spillable_get_memory_type, c_.get())};
  }

  weir_spillable* native_handle() const noexcept { return c_.get(); }

 private:
  detail::unique<weir_spillable, weir_spillable_destroy> c_;
};

}  // namespace weir
