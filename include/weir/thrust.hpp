// Thrust on Weir: an allocator, a device vector and execution policies. For CUB's temporary
// storage, see weir::scratch_pool. Compile with a CUDA compiler.
#pragma once

#include <thrust/device_malloc_allocator.h>
#include <thrust/device_ptr.h>
#include <thrust/device_vector.h>
#include <thrust/system/cuda/execution_policy.h>

#include <type_traits>
#include <weir/weir.hpp>

namespace weir {

/// Allocates and frees on one stream. An owning handle is kept alive; a ref is borrowed.
template <class T>
class thrust_allocator : public ::thrust::device_malloc_allocator<T> {
 public:
  using pointer = ::thrust::device_ptr<T>;
  using resource_type = any_resource<device_accessible>;
  using propagate_on_container_move_assignment = ::cuda::std::true_type;
  using propagate_on_container_swap = ::cuda::std::true_type;
  using is_always_equal = ::cuda::std::false_type;

  template <class U>
  struct rebind {
    using other = thrust_allocator<U>;
  };

  /// From the resource that is current now.
  thrust_allocator() : thrust_allocator(stream_ref()) {}
  explicit thrust_allocator(stream_ref stream) : thrust_allocator(stream, current_resource()) {}

  thrust_allocator(stream_ref stream, detail::held<resource_type> resource)
      : stream_(stream), resource_(std::move(resource.handle)) {}

  // There is no move: a container goes on using an allocator that it has moved from.
  thrust_allocator(const thrust_allocator&) = default;
  thrust_allocator& operator=(const thrust_allocator&) = default;

  template <class U>
  thrust_allocator(const thrust_allocator<U>& other) noexcept
      : stream_(other.stream()), resource_(other.resource()) {}

  pointer allocate(std::size_t count) {
    return pointer(
        static_cast<T*>(resource_.allocate(stream_, detail::bytes_of<T>(count), alignment)));
  }

  void deallocate(pointer ptr, std::size_t count) noexcept {
    resource_.deallocate(stream_, ptr.get(), count * sizeof(T), alignment);
  }

  stream_ref stream() const noexcept { return stream_; }
  const resource_type& resource() const noexcept { return resource_; }

  /// Containers that exchange memory take it that each frees on its own stream, so that counts.
  bool operator==(const thrust_allocator& other) const noexcept {
    return stream_.get() == other.stream_.get() && resource_ == other.resource_;
  }
  bool operator!=(const thrust_allocator& other) const noexcept { return !(*this == other); }

 private:
  static constexpr std::size_t alignment = std::max(alignof(T), default_alignment);

  stream_ref stream_;
  resource_type resource_;
};

/// Thrust fills and copies a vector on the default stream, whichever stream its allocator has.
template <class T>
using device_vector = ::thrust::device_vector<T, thrust_allocator<T>>;

/// Runs an algorithm on a stream, with its temporary memory from a resource.
template <template <class> class Base>
class basic_exec_policy
    : public ::thrust::detail::execute_with_allocator<thrust_allocator<char>, Base> {
  using policy = ::thrust::detail::execute_with_allocator<thrust_allocator<char>, Base>;

 public:
  explicit basic_exec_policy(stream_ref stream = {})
      : basic_exec_policy(stream, current_resource()) {}

  basic_exec_policy(stream_ref stream, detail::held<any_resource<device_accessible>> resource)
      : policy(Base<policy>(stream.get()), thrust_allocator<char>(stream, std::move(resource))) {}
};

/// As thrust::cuda::par: an algorithm has finished when it returns.
using exec_policy = basic_exec_policy<::thrust::cuda_cub::execute_on_stream_base>;

/// As thrust::cuda::par_nosync: an algorithm waits only where its result needs that.
using exec_policy_nosync = basic_exec_policy<::thrust::cuda_cub::execute_on_stream_nosync_base>;

}  // namespace weir
