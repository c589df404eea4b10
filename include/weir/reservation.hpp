// Memory set aside in a BufferResource. weir.h describes each call.
#pragma once

#include <cstddef>
#include <weir/buffer.hpp>

namespace weir {

/// It keeps its BufferResource alive, and gives back what is left when it is destroyed.
class reservation {
 public:
  reservation() = default;

  /// Takes over a reservation of the C ABI.
  explicit reservation(weir_reservation* native) noexcept : c_(native) {}

  /// The bytes left.
  std::size_t size() const noexcept { return weir_reservation_size(c_.get()); }

  weir::memory_type memory_type() const {
    return weir::memory_type{
        detail::result_of<weir_memory_type>(weir_reservation_get_memory_type, c_.get())};
  }

  void shrink(std::size_t bytes) { check(weir_reservation_shrink(c_.get(), bytes)); }
  void reset() noexcept { c_.reset(); }

  reservation split(std::size_t bytes) {
    return reservation(
        detail::result_of<weir_reservation*>(weir_reservation_split, c_.get(), bytes));
  }

  /// Uses up the buffer's size.
  template <class T>
  any_buffer<T> make_buffer(stream_ref stream, std::size_t count,
                            std::size_t alignment = default_alignment) {
    return any_buffer<T>::adopt(detail::result_of<weir_buffer*>(
        weir_reservation_make_buffer, c_.get(), stream.get(), detail::bytes_of<T>(count),
        detail::at_least(alignment, alignof(T))));
  }

  /// Moves a buffer into this type of memory, and uses up its size. If that fails, the argument
  /// is as it was.
  template <class T, class Resource>
  any_buffer<T> move(buffer<T, Resource>&& source) {
    check(weir_buffer_move(source.native_handle(), c_.get()));
    auto moved = any_buffer<T>::adopt(source.native_handle());
    (void)source.release();
    return moved;
  }

  weir_reservation* native_handle() const noexcept { return c_.get(); }

 private:
  detail::unique<weir_reservation, weir_reservation_destroy> c_;
};

}  // namespace weir
