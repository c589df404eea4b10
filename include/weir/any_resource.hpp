// The owning handle.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <utility>
#include <weir/resource_ref.hpp>

// Thrust and CCCL copy, move and destroy resources in __host__ __device__ functions, though only
// on the host. This keeps nvcc from warning about those, also for types that contain a handle.
#ifdef __NVCC__
#define WEIR_DETAIL_SPECIAL_MEMBER _Pragma("nv_exec_check_disable") __host__ __device__
#else
#define WEIR_DETAIL_SPECIAL_MEMBER
#endif

namespace weir {
namespace detail {

/// One C owner, shared by counting. Unlike a std::shared_ptr it holds no pointer to code, so it
/// can outlive the shared object that made it.
class owner {
 public:
  owner() = default;

  explicit owner(weir_any_resource* resource) : block_(new (std::nothrow) block{{1}, resource}) {
    if (block_) return;
    weir_any_resource_release(resource);
    throw std::bad_alloc();
  }

  owner(const owner& other) noexcept : block_(other.block_) {
    if (block_) block_->count.fetch_add(1, std::memory_order_relaxed);
  }
  owner(owner&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}

  owner& operator=(owner other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }

  ~owner() {
    if (block_ && block_->count.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy(block_);
  }

 private:
  struct block {
    std::atomic<std::size_t> count;
    weir_any_resource* resource;
  };

  __attribute__((noinline)) static void destroy(block* last) noexcept {
    weir_any_resource_release(last->resource);
    delete last;
  }

  block* block_ = nullptr;
};

/// A new C owner whose resource is known to have the properties of the handle that takes it.
struct created {
  weir_any_resource* resource;
};

template <class Function, class... Arguments>
created create(Function function, Arguments... arguments) {
  return created{result_of<weir_any_resource*>(function, arguments...)};
}

}  // namespace detail

/// An owned resource with these properties. Copies share it, and the last destroys it, which can
/// block. One that is default-made, reset or moved from is empty, and refuses to allocate.
template <ordering Ordering, class... Properties>
class basic_any_resource : public detail::handle<Ordering, Properties...> {
 public:
  basic_any_resource() = default;
  WEIR_DETAIL_SPECIAL_MEMBER ~basic_any_resource() {}

  WEIR_DETAIL_SPECIAL_MEMBER basic_any_resource(const basic_any_resource& other) noexcept
      : detail::handle<Ordering, Properties...>() {
    share(other);
  }
  WEIR_DETAIL_SPECIAL_MEMBER basic_any_resource(basic_any_resource&& other) noexcept {
    swap(other);
  }

  WEIR_DETAIL_SPECIAL_MEMBER basic_any_resource& operator=(
      const basic_any_resource& other) noexcept {
    basic_any_resource(other).swap(*this);
    return *this;
  }
  WEIR_DETAIL_SPECIAL_MEMBER basic_any_resource& operator=(basic_any_resource&& other) noexcept {
    basic_any_resource(std::move(other)).swap(*this);
    return *this;
  }

  /// Shares the resource of a Weir handle or a smart pointer, or takes any other by copy or move.
  /// From a ref to a user's object, which Weir cannot own, it throws: see `unowned`.
  template <class Source, detail::other_than<Source, basic_any_resource> = 0,
            detail::if_allowed<detail::why_not_own<Source, Ordering, Properties...>> = 0>
  basic_any_resource(Source&& source) {
    using Resource = typename detail::source<Source>::resource;
    if constexpr (detail::source<Source>::is_pointer) {
      if (!source) throw invalid_argument("a null pointer cannot be owned as a resource");
      if constexpr (detail::is_handle<Resource>) {
        *this = basic_any_resource(*source);
      } else {
        take(detail::own_object<Properties...>(
            std::shared_ptr<Resource>(std::forward<Source>(source))));
      }
    } else if constexpr (detail::is_ref<Resource> || detail::is_foreign_ref<Resource>::value) {
      promote(basic_resource_ref<Ordering, Properties...>(source).native_handle());
    } else if constexpr (detail::is_handle<Resource>) {
      share(std::forward<Source>(source));
    } else {
      static_assert(std::is_constructible_v<Resource, Source>,
                    "this resource cannot be copied: move it, pass a std::shared_ptr to it, or "
                    "promise that it lives long enough with weir::unowned");
      take(detail::own_object<Properties...>(
          std::make_shared<Resource>(std::forward<Source>(source))));
    }
  }

  template <class Source, detail::other_than<Source, basic_any_resource> = 0,
            class Reason = detail::why_not_own<Source, Ordering, Properties...>,
            detail::if_refused<Reason> = 0>
  basic_any_resource(Source&&) = delete;  // Reason says why this resource cannot be passed here.

  /// Becomes an owner of a resource from the C ABI. Throws if it lacks a property.
  explicit basic_any_resource(weir_resource_ref resource) { promote(this->checked(resource)); }

  explicit basic_any_resource(detail::created made) { take(made.resource); }

  void reset() noexcept { basic_any_resource().swap(*this); }

  void swap(basic_any_resource& other) noexcept {
    std::swap(this->raw_, other.raw_);
    std::swap(owner_, other.owner_);
  }

 private:
  template <ordering, class...>
  friend class basic_any_resource;

  void take(weir_any_resource* resource) {
    owner_ = detail::owner(resource);
    this->raw_ = weir_any_resource_ref(resource);
  }

  void promote(weir_resource_ref resource) {
    take(detail::create(weir_resource_ref_promote, resource).resource);
  }

  template <ordering Other, class... Others>
  void share(const basic_any_resource<Other, Others...>& source) noexcept {
    this->raw_ = source.native_handle();
    owner_ = source.owner_;
  }

  template <ordering Other, class... Others>
  void share(basic_any_resource<Other, Others...>&& source) noexcept {
    this->raw_ = std::exchange(source.raw_, {});
    owner_ = std::move(source.owner_);
  }

  detail::owner owner_;
};

template <class... Properties>
using any_resource = basic_any_resource<ordering::stream_ordered, Properties...>;

template <class... Properties>
using any_synchronous_resource = basic_any_resource<ordering::synchronous, Properties...>;

/// The any_resource or any_synchronous_resource with all the properties that the type reveals.
template <class Resource>
using any_resource_for = detail::handle_for<basic_any_resource, Resource>;

namespace detail {

inline created wrap_without_owning(weir_resource_ref resource) {
  if (!is_users_object(resource)) return create(weir_resource_ref_promote, resource);
  // The table may be that of another release. One that is too short is left to be refused.
  weir_resource_vtable table{};
  const std::size_t size = std::min(resource.vtable->struct_size, sizeof table);
  std::memcpy(&table, resource.vtable, size);
  table.struct_size = size;
  table.retain = nullptr;
  table.release = nullptr;
  return create(weir_user_resource_create, resource.object, &table);
}

}  // namespace detail

/// Lets a borrowed object go where an owner is wanted, such as behind an adaptor. It is not copied,
/// and must outlive all that is made from the result. One of Weir's own resources is kept alive.
template <class Source>
any_resource_for<Source> unowned(Source&& source) {
  const detail::handle_for<basic_resource_ref, Source> ref(std::forward<Source>(source));
  return any_resource_for<Source>(detail::wrap_without_owning(ref.native_handle()));
}

namespace detail {

/// The parameter of a container that holds a `Handle`. Where that is an owner, it also takes a ref
/// or a raw pointer, and then borrows.
template <class Handle>
struct held {
  template <class Source>
  static constexpr bool borrows =
      !is_ref<Handle> && (is_ref<bare<Source>> || std::is_pointer_v<bare<Source>>);

  template <class Source,
            std::enable_if_t<is_resource_class<typename source<Source>::resource>::value, int> = 0>
  held(Source&& source) : handle(convert(std::forward<Source>(source))) {}

  template <class Source>
  static Handle convert(Source&& source) {
    if constexpr (borrows<Source>) {
      return unowned(source);
    } else {
      return std::forward<Source>(source);
    }
  }

  Handle handle;
};

}  // namespace detail
}  // namespace weir

template <weir::ordering Ordering, class... Properties>
struct std::hash<weir::basic_any_resource<Ordering, Properties...>>
    : std::hash<weir::basic_resource_ref<Ordering, Properties...>> {};
