// Temporary storage for CUB's two-call pattern.
#pragma once

#include <cstddef>
#include <weir/resource_ref.hpp>

namespace weir {

/// One block that only grows. It borrows its resource, and frees on the stream last used; both
/// must outlive it. For one thread at a time.
class scratch_pool {
 public:
  /// By default from the resource that is current now, which it may outlive.
  explicit scratch_pool(device_resource_ref resource = nullptr)
      : c_(detail::result_of<weir_scratch*>(weir_scratch_create, resource.native_handle())) {}

  /// At least `bytes`, for work on `stream` until the next call. Growing discards the contents.
  void* reserve(stream_ref stream, std::size_t bytes) {
    return detail::result_of<void*>(weir_scratch_reserve, c_.get(), stream.get(), bytes);
  }

  /// Calls `algorithm(void* storage, std::size_t& bytes)` with null to learn the size, and then
  /// with the storage. Gives its status; a first one that is not zero ends it there.
  template <class Algorithm>
  auto run(stream_ref stream, Algorithm&& algorithm) {
    std::size_t bytes = 0;
    const auto status = algorithm(static_cast<void*>(nullptr), bytes);
    if (status != decltype(status){}) return status;
    return algorithm(reserve(stream, bytes), bytes);
  }

  void* data() const noexcept { return weir_scratch_data(c_.get()); }
  std::size_t size() const noexcept { return weir_scratch_size(c_.get()); }
  weir_scratch* native_handle() const noexcept { return c_.get(); }

 private:
  detail::unique<weir_scratch, weir_scratch_destroy> c_;
};

}  // namespace weir
