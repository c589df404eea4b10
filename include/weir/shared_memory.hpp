// Another process's device memory, open for as long as an object lives.
#pragma once

#include <cstddef>
#include <weir/pool.hpp>

namespace weir {

/// What a pool's `share` named; see weir_shared_open. Its destruction waits for the device.
class shared_memory {
 public:
  shared_memory() = default;
  explicit shared_memory(const share_handle& handle, int device = current_device)
      : data_(detail::result_of<void*>(weir_shared_open, device, &handle)), size_(handle.bytes) {}

  /// Null once it has been closed or moved from.
  void* data() const noexcept { return data_.get(); }
  std::size_t size() const noexcept { return data_ ? size_ : 0; }

  /// Throws, and stays open, where the destructor could only leave the memory mapped for good:
  /// during a graph capture, or if the driver fails.
  void close() {
    check(weir_shared_close(data_.get()));
    (void)data_.release();
  }

 private:
  detail::unique<void, weir_shared_close> data_;
  std::size_t size_ = 0;
};

}  // namespace weir
