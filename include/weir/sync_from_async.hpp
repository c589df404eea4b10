// The synchronous half of a user's resource, made from its stream-ordered half.
#pragma once

#include <cstddef>
#include <weir/detail/handle.hpp>

namespace weir {

/// A base for a type with only a stream-ordered pair, in any spelling. It allocates on a stream of
/// Weir's and waits for that stream, so that the memory is usable at once on any other.
template <class Derived>
class sync_from_async {
 public:
  [[nodiscard]] void* allocate_sync(std::size_t bytes, std::size_t alignment = default_alignment) {
    return detail::allocate_or_rethrow<weir_allocate_sync>(stream_ordered_half(), bytes, alignment);
  }

  void deallocate_sync(void* ptr, std::size_t bytes,
                       std::size_t alignment = default_alignment) noexcept {
    detail::report_free(weir_deallocate_sync(stream_ordered_half(), ptr, bytes, alignment));
  }

  /// The same pair as NanoVDB and CCCL before 3.1 spell it.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* ptr, std::size_t bytes, std::size_t alignment) noexcept {
    deallocate_sync(ptr, bytes, alignment);
  }

 private:
  weir_resource_ref stream_ordered_half() noexcept {
    static_assert(is_stream_ordered_v<Derived>,
                  "sync_from_async needs a public stream-ordered allocate and deallocate");
    return {static_cast<Derived*>(this),
            detail::table<Derived, detail::direct, detail::properties_of<Derived>, false>::get()};
  }
};

}  // namespace weir
