// A typed, uninitialised allocation. weir.h gives each call's ordering and blocking.
#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>
#include <weir/owning_ref.hpp>
#include <weir/resources.hpp>

namespace weir {

/// In order of preference.
enum class memory_type : weir_memory_type {
  device = WEIR_MEMORY_DEVICE,
  pinned_host = WEIR_MEMORY_PINNED_HOST,
  host = WEIR_MEMORY_HOST,
};

/// Holds its resource by value. An owning `Resource` is kept alive, and a ref is borrowed. Its
/// stream must outlive it. Over a synchronous resource there is no stream, and every call has
/// finished when it returns. One that is default-made or moved from is empty, with no resource.
template <class T, class Resource = any_resource<device_accessible>>
class buffer {
  static_assert(std::is_trivially_copyable_v<T>, "a buffer's elements are moved as bytes");

  using Handle = std::conditional_t<detail::is_ref<Resource>, Resource, any_resource_for<Resource>>;
  static constexpr bool ordered = is_stream_ordered_v<Handle>;

  template <bool Ordered>
  using if_ordered = std::enable_if_t<Ordered, int>;
  template <bool Ordered>
  using if_synchronous = std::enable_if_t<!Ordered, int>;
  template <class Same>
  using if_host = std::enable_if_t<has_property_v<Same, host_accessible>, int>;

 public:
  using value_type = T;
  using resource_ref_type = detail::handle_for<basic_resource_ref, Handle>;

  buffer() = default;

  /// The memory is aligned for T, and to `alignment`.
  template <bool O = ordered, if_ordered<O> = 0>
  buffer(stream_ref stream, detail::held<Handle> resource, std::size_t count,
         std::size_t alignment = default_alignment)
      : c_(make(stream, resource.handle, count, alignment)) {}

  /// From the current resource.
  template <bool O = ordered, if_ordered<O> = 0>
  buffer(stream_ref stream, std::size_t count) : buffer(stream, current_resource(), count) {}

  template <bool O = ordered, if_synchronous<O> = 0>
  buffer(detail::held<Handle> resource, std::size_t count,
         std::size_t alignment = default_alignment)
      : c_(make(own_stream(), resource.handle, count, alignment)) {}

  /// Takes a buffer whose type says more about its memory.
  template <class Other,
            std::enable_if_t<std::is_convertible_v<any_resource_for<Other>, Handle> &&
                                 detail::is_ref<Other> == detail::is_ref<Resource> &&
                                 is_stream_ordered_v<any_resource_for<Other>> == ordered,
                             int> = 0>
  buffer(buffer<T, Other>&& other) noexcept : c_(other.release()) {}

  /// Takes over a buffer of the C ABI. Throws, leaving it the caller's, unless its resource has
  /// this type's properties and its size and alignment suit T.
  static buffer adopt(weir_buffer* native) {
    (void)resource_ref_type(weir_buffer_memory_resource(native));
    if (weir_buffer_size(native) % sizeof(T) != 0 || weir_buffer_alignment(native) < alignof(T)) {
      throw invalid_argument("the buffer's size or alignment does not suit the element type");
    }
    return buffer(native);
  }

  weir_buffer* native_handle() const noexcept { return c_.get(); }
  [[nodiscard]] weir_buffer* release() noexcept { return c_.release(); }

  T* data() noexcept { return static_cast<T*>(weir_buffer_data(c_.get())); }
  const T* data() const noexcept { return static_cast<T*>(weir_buffer_data(c_.get())); }
  T* begin() noexcept { return data(); }
  const T* begin() const noexcept { return data(); }
  T* end() noexcept { return data() + size(); }
  const T* end() const noexcept { return data() + size(); }

  template <class Same = Handle, if_host<Same> = 0>
  T& operator[](std::size_t index) noexcept {
    return data()[index];
  }
  template <class Same = Handle, if_host<Same> = 0>
  const T& operator[](std::size_t index) const noexcept {
    return data()[index];
  }

  std::size_t size() const noexcept { return size_bytes() / sizeof(T); }
  std::size_t size_bytes() const noexcept { return weir_buffer_size(c_.get()); }
  std::size_t capacity() const noexcept { return weir_buffer_capacity(c_.get()) / sizeof(T); }
  std::size_t alignment() const noexcept { return weir_buffer_alignment(c_.get()); }
  bool empty() const noexcept { return size_bytes() == 0; }

  resource_ref_type resource() const {
    return resource_ref_type(weir_buffer_memory_resource(c_.get()));
  }
  template <class = void>
  owning_ref<resource_ref_type> resource() && {
    return resource();
  }

  weir::memory_type memory_type() const {
    return weir::memory_type{
        detail::result_of<weir_memory_type>(weir_buffer_get_memory_type, c_.get())};
  }

  /// Frees the memory, on the buffer's stream, and lets go of the resource.
  void reset() noexcept { c_.reset(); }

  void fill(const T& value) { settle(weir_buffer_fill(c_.get(), &value, sizeof value)); }

  /// From or to any kind of memory. Counts and offsets are in elements.
  void write(const T* source, std::size_t count, std::size_t offset = 0) {
    settle(weir_buffer_write(c_.get(), bytes(offset), source, bytes(count)));
  }
  void read(T* destination, std::size_t count, std::size_t offset = 0) const {
    settle(weir_buffer_read(c_.get(), bytes(offset), destination, bytes(count)));
  }

  /// Orders both streams, so the source may be changed or destroyed at once.
  template <class Other>
  void copy_from(const buffer<T, Other>& source, std::size_t count, std::size_t offset = 0,
                 std::size_t source_offset = 0) {
    settle(weir_buffer_copy(c_.get(), bytes(offset), source.native_handle(), bytes(source_offset),
                            bytes(count)));
    if constexpr (!is_stream_ordered_v<any_resource_for<Other>>) source.wait();
  }

  /// Waits for the contents.
  std::vector<T> to_vector() const {
    std::vector<T> contents(size());
    if (empty()) return contents;
    synchronize();  // It refuses a capture, whose graph would keep writing to the vector.
    read(contents.data(), contents.size());
    wait();
    return contents;
  }

  /// Names the contents for a `shared_memory` in another process. It needs a pool, and does not
  /// wait. A change of capacity leaves importers with the old memory.
  weir_share_handle share() const {
    return detail::struct_of<weir_share_handle>(
        weir_pool_share, weir_buffer_memory_resource(c_.get()), data(), size_bytes());
  }

  /// Blocks until the latest write, and every read and copy out of the buffer, have finished.
  void wait() const { check(weir_buffer_wait(c_.get())); }

  /// Blocks until all the work on the buffer's stream has finished.
  void synchronize() const { check(weir_buffer_synchronize(c_.get())); }

  /// Makes a consumer's stream follow the buffer's, on which the buffer stays.
  template <bool O = ordered, if_ordered<O> = 0>
  void order_before(stream_ref stream) const {
    check(weir_buffer_order_before(c_.get(), stream.get()));
  }

  template <bool O = ordered, if_ordered<O> = 0>
  stream_ref stream() const noexcept {
    return detail::from_c(weir_buffer_stream(c_.get()));
  }

  /// This and each call below that takes a stream moves the buffer to it, after the old one's work.
  template <bool O = ordered, if_ordered<O> = 0>
  void set_stream(stream_ref stream) {
    check(weir_buffer_set_stream(c_.get(), stream.get()));
  }

  template <bool O = ordered, if_ordered<O> = 0>
  void resize(stream_ref stream, std::size_t count) {
    check(weir_buffer_resize(c_.get(), stream.get(), bytes(count)));
  }

  template <bool O = ordered, if_ordered<O> = 0>
  void reserve(stream_ref stream, std::size_t count) {
    check(weir_buffer_reserve(c_.get(), stream.get(), bytes(count)));
  }

  template <bool O = ordered, if_ordered<O> = 0>
  void shrink_to_fit(stream_ref stream) {
    check(weir_buffer_shrink_to_fit(c_.get(), stream.get()));
  }

  template <bool O = ordered, if_ordered<O> = 0>
  void reset(stream_ref stream) {
    if (c_) check(weir_buffer_destroy_on(c_.get(), stream.get()));
    (void)c_.release();
  }

  /// A copy on `stream`, from the same resource. This buffer keeps its own stream.
  template <bool O = ordered, if_ordered<O> = 0>
  buffer copy(stream_ref stream) const {
    return copy_on(stream);
  }

  /// Takes the work queued on the stream so far as the latest write. Call it after your kernels.
  template <bool O = ordered, if_ordered<O> = 0>
  void record_write() {
    check(weir_buffer_record_write(c_.get()));
  }

  template <bool O = ordered, if_ordered<O> = 0>
  bool is_write_done() const {
    return detail::result_of<bool>(weir_buffer_is_write_done, c_.get());
  }

  /// For exclusive use outside stream order. It throws while `wait` would block.
  T* lock() { return static_cast<T*>(detail::result_of<void*>(weir_buffer_lock, c_.get())); }
  void unlock() { check(weir_buffer_unlock(c_.get())); }

  template <bool O = ordered, if_synchronous<O> = 0>
  void resize(std::size_t count) {
    settle(weir_buffer_resize(c_.get(), own_stream(), bytes(count)));
  }

  template <bool O = ordered, if_synchronous<O> = 0>
  void reserve(std::size_t count) {
    settle(weir_buffer_reserve(c_.get(), own_stream(), bytes(count)));
  }

  template <bool O = ordered, if_synchronous<O> = 0>
  void shrink_to_fit() {
    settle(weir_buffer_shrink_to_fit(c_.get(), own_stream()));
  }

  template <bool O = ordered, if_synchronous<O> = 0>
  buffer copy() const {
    buffer made = copy_on(own_stream());
    made.wait();
    return made;
  }

 private:
  explicit buffer(weir_buffer* native) noexcept : c_(native) {}

  static std::size_t bytes(std::size_t count) { return detail::bytes_of<T>(count); }
  static weir_stream own_stream() noexcept { return detail::from_c(nullptr); }

  static weir_buffer* make(stream_ref stream, const Handle& resource, std::size_t count,
                           std::size_t alignment) {
    return detail::result_of<weir_buffer*>(
        detail::keeps_alive(resource) ? weir_buffer_create : weir_buffer_create_borrowing,
        resource.native_handle(), stream.get(), bytes(count),
        detail::at_least(alignment, alignof(T)));
  }

  buffer copy_on(weir_stream stream) const {
    return buffer(detail::result_of<weir_buffer*>(weir_buffer_create_copy, weir_resource_ref{},
                                                  stream, c_.get()));
  }

  void settle(weir_status status) const {
    check(status);
    if constexpr (!ordered) wait();
  }

  detail::unique<weir_buffer, weir_buffer_destroy> c_;
};

/// A buffer in memory of any type.
template <class T>
using any_buffer = buffer<T, any_resource<>>;

/// A buffer whose `Resource` is the argument's type.
template <class T, class Resource>
buffer<T, Resource> make_buffer(stream_ref stream, Resource resource, std::size_t count,
                                std::size_t alignment = default_alignment) {
  return {stream, std::move(resource), count, alignment};
}

template <
    class T, class Resource,
    std::enable_if_t<detail::is_resource_class<typename detail::source<Resource>::resource>::value,
                     int> = 0>
buffer<T, Resource> make_buffer(Resource resource, std::size_t count,
                                std::size_t alignment = default_alignment) {
  return {std::move(resource), count, alignment};
}

}  // namespace weir
