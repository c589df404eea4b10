// The bridge to CCCL's cuda::mr, in both its generations: before 3.1, and since.
//
// With this header Weir's handles have CCCL's property tags, and CCCL's resources have Weir's.
// Before CCCL 3.2, define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE for the whole build.
#pragma once

#include <cuda/memory_resource>
#include <cuda/version>
#include <weir/detail/cccl_erasure.hpp>
#include <weir/detail/stand_in.hpp>
#include <weir/weir.hpp>

#if CCCL_VERSION < 3002000 && !defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#error "this version of CCCL needs -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE"
#endif

namespace weir::detail {

template <class Tag>
struct from_cccl {
  using type = Tag;
};
template <>
struct from_cccl<::cuda::mr::host_accessible> {
  using type = host_accessible;
};
template <>
struct from_cccl<::cuda::mr::device_accessible> {
  using type = device_accessible;
};
template <class Tag>
using from_cccl_t = typename from_cccl<Tag>::type;

template <>
struct property_name<::cuda::mr::host_accessible> : property_name<host_accessible> {};
template <>
struct property_name<::cuda::mr::device_accessible> : property_name<device_accessible> {};

template <class Resource>
struct bridged_property<Resource, host_accessible,
                        std::enable_if_t<declares<Resource, ::cuda::mr::host_accessible>::value>>
    : std::true_type {};
template <class Resource>
struct bridged_property<Resource, device_accessible,
                        std::enable_if_t<declares<Resource, ::cuda::mr::device_accessible>::value>>
    : std::true_type {};

template <class Tag, class... Properties>
using if_tag_of =
    std::enable_if_t<!is_among<Tag, Properties...> && is_among<from_cccl_t<Tag>, Properties...>>;

}  // namespace weir::detail

namespace weir {

template <ordering Ordering, class... Properties, class Tag>
detail::if_tag_of<Tag, Properties...> get_property(
    const basic_any_resource<Ordering, Properties...>&, Tag) noexcept {}

// CCCL's refs point at whatever they are made from, and a Weir ref is usually a parameter that is
// about to go. So CCCL's constructors must pass a Weir ref by, and leave it to convert itself. In
// the versions known here they are told to; in later ones a ref lacks the tags that they ask for.
#if WEIR_DETAIL_CCCL_IS_KNOWN
template <ordering Ordering, class... Properties, class Tag>
detail::if_tag_of<Tag, Properties...> get_property(
    const basic_resource_ref<Ordering, Properties...>&, Tag) noexcept {}
#endif

}  // namespace weir

namespace weir::detail {

#if CCCL_VERSION < 3001000
template <class... Tags>
using cccl_ref = ::cuda::mr::async_resource_ref<Tags...>;
template <class... Tags>
using cccl_synchronous_ref = ::cuda::mr::resource_ref<Tags...>;
#else
template <class... Tags>
using cccl_ref = ::cuda::mr::resource_ref<Tags...>;
template <class... Tags>
using cccl_synchronous_ref = ::cuda::mr::synchronous_resource_ref<Tags...>;
#endif

/// What a handle of CCCL's asks of a resource.
template <bool Owns, ordering Ordering, class... Tags>
struct cccl_needs {
  static constexpr bool owns = Owns;

  template <ordering Has, class... Properties>
  static constexpr bool met_by =
      (Ordering == ordering::synchronous || Has == ordering::stream_ordered) &&
      (is_among<from_cccl_t<Tags>, from_cccl_t<Properties>...> && ...);

  template <template <class...> class Type>
  using with_tags = Type<Tags...>;
};

template <class Type>
struct cccl_handle {};
template <class... Tags>
struct cccl_handle<cccl_ref<Tags...>> : cccl_needs<false, ordering::stream_ordered, Tags...> {};
template <class... Tags>
struct cccl_handle<cccl_synchronous_ref<Tags...>>
    : cccl_needs<false, ordering::synchronous, Tags...> {};
#if CCCL_VERSION >= 3002000
template <class... Tags>
struct cccl_handle<::cuda::mr::any_resource<Tags...>>
    : cccl_needs<true, ordering::stream_ordered, Tags...> {};
template <class... Tags>
struct cccl_handle<::cuda::mr::any_synchronous_resource<Tags...>>
    : cccl_needs<true, ordering::synchronous, Tags...> {};
#endif

/// A Weir ref as a resource in CCCL's eyes.
template <class... Tags>
class cccl_stand_in : public holds_stand_in {
 public:
  explicit cccl_stand_in(stand_in_key key) noexcept : holds_stand_in(stand_in(key)) {}

  void* allocate_sync(std::size_t bytes, std::size_t alignment) {
    return state_.calls().allocate_sync(bytes, alignment);
  }
  void deallocate_sync(void* ptr, std::size_t bytes, std::size_t alignment) noexcept {
    state_.calls().deallocate_sync(ptr, bytes, alignment);
  }
  void* allocate(::cuda::stream_ref stream, std::size_t bytes, std::size_t alignment) {
    return state_.calls().allocate(state_.resolve(stream), bytes, alignment);
  }
  void deallocate(::cuda::stream_ref stream, void* ptr, std::size_t bytes,
                  std::size_t alignment) noexcept {
    state_.calls().deallocate(state_.resolve(stream), ptr, bytes, alignment);
  }

#if CCCL_VERSION < 3001000
  void* allocate(std::size_t bytes, std::size_t alignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* ptr, std::size_t bytes, std::size_t alignment) noexcept {
    deallocate_sync(ptr, bytes, alignment);
  }
  void* allocate_async(std::size_t bytes, std::size_t alignment, ::cuda::stream_ref stream) {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* ptr, std::size_t bytes, std::size_t alignment,
                        ::cuda::stream_ref stream) noexcept {
    deallocate(stream, ptr, bytes, alignment);
  }
#endif

  friend bool operator==(const cccl_stand_in& a, const cccl_stand_in& b) noexcept {
    return a.state_.calls() == b.state_.calls();
  }
  friend bool operator!=(const cccl_stand_in& a, const cccl_stand_in& b) noexcept {
    return !(a == b);
  }

  template <class Tag, std::enable_if_t<is_among<Tag, Tags...>, int> = 0>
  friend property_value_t<Tag> get_property([[maybe_unused]] const cccl_stand_in& self, Tag) {
    if constexpr (!std::is_void_v<property_value_t<Tag>>) {
      return try_get_property(self.state_.calls(), Tag{}).value();
    }
  }
};

template <class Target, class Object>
struct through_stand_in {
  static Target convert(weir_resource_ref resource, stream_ref null_stream) {
    return Target(stand_in_for<Object>(resource, null_stream));
  }
};

template <class Target, ordering Ordering, class... Properties>
using if_cccl_takes =
    std::enable_if_t<cccl_handle<Target>::template met_by<Ordering, Properties...>, int>;

template <class Target, ordering Ordering, class... Properties,
          if_cccl_takes<Target, Ordering, Properties...> = 0>
through_stand_in<Target, typename cccl_handle<Target>::template with_tags<cccl_stand_in>> bridge_to(
    fallback, tag<Target>, const handle<Ordering, Properties...>&);

template <class... Tags>
struct is_foreign_ref<cccl_ref<Tags...>> : std::true_type {};
template <class... Tags>
struct is_foreign_ref<cccl_synchronous_ref<Tags...>> : std::true_type {};

/// A ref of CCCL's is borrowed through a lasting copy of it.
template <class Ref>
struct borrowing<Ref, std::enable_if_t<!cccl_handle<Ref>::owns>> {
  template <class... Wanted>
  static weir_resource_ref borrow(const Ref& ref) {
    return borrow_object<Wanted...>(intern<Ref>(ref, ref));
  }
};

#ifdef WEIR_DETAIL_SEES_THROUGH_CCCL
/// A handle of CCCL's to one of Weir's resources is equal to that resource.
template <class Handle>
struct forwarding<Handle, std::void_t<decltype(cccl_handle<Handle>::owns)>> {
  static weir_resource_ref target(const Handle& handle) noexcept {
    const void* object = ::cuda::__any_cast<void>(&handle);
    const synchronous_calls* ours = object ? handle_in(handle.type(), object) : nullptr;
    return ours ? ours->native_handle() : weir_resource_ref{};
  }
};
#endif

#if CCCL_VERSION >= 3001000
/// CCCL's own resources report exhaustion as a CUDA error.
template <class Resource>
struct foreign_errors<Resource, std::enable_if_t<is_bridged<Resource>>> {
  static bool is_out_of_memory(const std::exception& failure) noexcept {
    const auto* cuda_failure = dynamic_cast<const ::cuda::cuda_error*>(&failure);
    return cuda_failure && cuda_failure->status() == cudaErrorMemoryAllocation;
  }
};
#endif

#if CCCL_VERSION < 3002000

/// CCCL passes by what converts to this base of its refs. No such conversion is ever made.
template <class Handle>
void bridge_to(fallback, tag<::cuda::mr::_Resource_ref_base>, const Handle&);

#else

/// A ref of CCCL's is owned as CCCL would own it: through a copy of its resource.
template <class Ref, class Owner>
struct promotion_by_copy {
  struct first_base {
    Owner owner;
  };
  struct owning_ref : first_base, Ref {
    explicit owning_ref(Ref& ref) : first_base{Owner(ref)}, Ref(this->owner) {}
  };

  static constexpr bool possible = true;
  static Ref* retain(Ref& ref) { return new owning_ref(ref); }
  static void release(Ref* ref) noexcept { delete static_cast<owning_ref*>(ref); }
};
template <class... Tags>
struct promotion<cccl_ref<Tags...>>
    : promotion_by_copy<cccl_ref<Tags...>, ::cuda::mr::any_resource<Tags...>> {};
template <class... Tags>
struct promotion<cccl_synchronous_ref<Tags...>>
    : promotion_by_copy<cccl_synchronous_ref<Tags...>,
                        ::cuda::mr::any_synchronous_resource<Tags...>> {};

struct interface_without_methods {};

#endif

}  // namespace weir::detail

#if CCCL_VERSION >= 3002000 && WEIR_DETAIL_CCCL_IS_KNOWN
/// CCCL passes by a type of which it finds one interface unsatisfied.
template <class Interface, weir::ordering Ordering, class... Properties>
struct cuda::__unsatisfied_interface<Interface, weir::basic_resource_ref<Ordering, Properties...>,
                                     ::cuda::std::enable_if_t<::cuda::std::is_class_v<Interface>>> {
  using type = weir::detail::interface_without_methods;
};
template <class Interface, class Ref>
struct cuda::__unsatisfied_interface<Interface, weir::owning_ref<Ref>,
                                     ::cuda::std::enable_if_t<::cuda::std::is_class_v<Interface>>>
    : cuda::__unsatisfied_interface<Interface, Ref> {};
#endif
