// A Weir resource as an RMM resource. Include weir/rmm.hpp for the whole bridge.
#pragma once

#include <algorithm>
#include <weir/cccl.hpp>
#include <weir/detail/rmm_version.hpp>

namespace weir {
inline namespace WEIR_DETAIL_RMM_NAMESPACE {

/// Derives from rmm::mr::device_memory_resource where that exists, and is otherwise a resource by
/// CCCL's concept. It throws rmm::out_of_memory, and rmm::bad_alloc for Weir's other failures.
/// Every block is aligned to at least 256, as RMM's users expect.
class rmm_resource final :
#if WEIR_RMM_HAS_BASE_CLASS
    public ::rmm::mr::device_memory_resource,
#endif
    public detail::holds_stand_in {
 public:
  /// An owning handle is kept alive; a ref or a pointer is borrowed. `null_stream` is what a null
  /// stream means in calls from RMM: by default, what it means in the code that makes this object.
  explicit rmm_resource(detail::held<any_resource<device_accessible>> resource,
                        stream_ref null_stream = {})
      : holds_stand_in({std::move(resource.handle), null_stream}) {}

  explicit rmm_resource(detail::stand_in_key key) noexcept
      : holds_stand_in(detail::stand_in(key)) {}

  device_resource_ref get_upstream_resource() const {
    return device_resource_ref(state_.calls().native_handle());
  }
  template <class = void>
  owning_ref<device_resource_ref> get_upstream_resource() && {
    return get_upstream_resource();
  }

#if !WEIR_RMM_HAS_BASE_CLASS
  void* allocate(::cuda::stream_ref stream, std::size_t bytes,
                 std::size_t alignment = default_alignment) {
    return as_rmm(
        [&] { return state_.calls().allocate(state_.resolve(stream), bytes, raised(alignment)); });
  }

  void deallocate(::cuda::stream_ref stream, void* ptr, std::size_t bytes,
                  std::size_t alignment = default_alignment) noexcept {
    state_.calls().deallocate(state_.resolve(stream), ptr, bytes, raised(alignment));
  }

  void* allocate_sync(std::size_t bytes, std::size_t alignment = default_alignment) {
    return as_rmm([&] { return state_.calls().allocate_sync(bytes, raised(alignment)); });
  }

  void deallocate_sync(void* ptr, std::size_t bytes,
                       std::size_t alignment = default_alignment) noexcept {
    state_.calls().deallocate_sync(ptr, bytes, raised(alignment));
  }

  friend bool operator==(const rmm_resource& a, const rmm_resource& b) noexcept {
    return a.state_.calls() == b.state_.calls();
  }
  friend bool operator!=(const rmm_resource& a, const rmm_resource& b) noexcept {
    return !(a == b);
  }

  friend void get_property(const rmm_resource&, ::cuda::mr::device_accessible) noexcept {}
  using default_queries = ::cuda::mr::properties_list<::cuda::mr::device_accessible>;
#endif

 private:
  template <class Allocate>
  static void* as_rmm(Allocate allocate) {
    try {
      return allocate();
    } catch (const out_of_memory& failure) {
      throw ::rmm::out_of_memory(failure.what());
    } catch (const invalid_argument& failure) {
      throw ::rmm::bad_alloc(failure.what());
    } catch (const error& failure) {
      throw ::rmm::bad_alloc(failure.what());
    }
  }

#if WEIR_RMM_HAS_BASE_CLASS
  void* do_allocate(std::size_t bytes, ::rmm::cuda_stream_view stream) override {
    return as_rmm([&] { return state_.calls().allocate(state_.resolve(stream), bytes); });
  }

  void do_deallocate(void* ptr, std::size_t bytes,
                     ::rmm::cuda_stream_view stream) noexcept override {
    const auto free_as = [&](std::size_t size) {
      return weir_deallocate(state_.calls().native_handle(), state_.resolve(stream), ptr, size,
                             default_alignment);
    };
    weir_status status = free_as(bytes);
#if WEIR_DETAIL_RMM < 2512
    // Some of this RMM's overloads round the size up to the alignment and some do not, and its own
    // resources let them be mixed. A refused free changes nothing, so try what the allocation's
    // size can have been: this one rounded up, or one that rounds up to it.
    const auto refused = [&] { return status == WEIR_ERROR_INVALID_ARGUMENT; };
    for (std::size_t step = 2; step <= default_alignment && refused(); step *= 2) {
      if (bytes % step != 0) status = free_as(bytes + step - bytes % step);
    }
    const std::size_t widest_step = std::min(bytes & ~(bytes - 1), default_alignment);
    for (std::size_t less = 1; less < widest_step && refused(); ++less) {
      status = free_as(bytes - less);
    }
    if (refused()) status = free_as(bytes);
#endif
    detail::report_free(status);
  }

  bool do_is_equal(const ::rmm::mr::device_memory_resource& other) const noexcept override {
    const auto* same_kind = dynamic_cast<const rmm_resource*>(&other);
    return same_kind && state_.calls() == same_kind->state_.calls();
  }
#else
  static std::size_t raised(std::size_t alignment) noexcept {
    return detail::at_least(alignment, default_alignment);
  }
#endif
};

}  // namespace WEIR_DETAIL_RMM_NAMESPACE
}  // namespace weir

#if CCCL_VERSION < 3002000
/// These refs are equal only if their tables are, so one to the class gets its base's table.
template <cuda::mr::_AllocType Kind>
inline constexpr auto
    cuda::mr::__alloc_vtable<Kind, cuda::mr::_WrapperType::_Reference, weir::rmm_resource> =
        cuda::mr::__alloc_vtable<Kind, cuda::mr::_WrapperType::_Reference,
                                 rmm::mr::device_memory_resource>;
#endif
