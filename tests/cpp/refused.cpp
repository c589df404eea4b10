// Code that must not compile. CASE picks one line, and its comment is what the compiler must say.
// With no CASE, the file compiles.
#include <weir/weir.hpp>

struct synchronous_device {
  synchronous_device() = default;
  synchronous_device(synchronous_device&&) = default;
  void* allocate_sync(std::size_t, std::size_t);
  void deallocate_sync(void*, std::size_t, std::size_t);
  friend void get_property(const synchronous_device&, weir::device_accessible) {}
};

struct huge_pages {};

void launch(weir::resource_ref<weir::device_accessible>);
void keep(weir::any_resource<weir::device_accessible>);
void borrow(weir::synchronous_resource_ref<>);
void own(weir::any_synchronous_resource<>);
void map(weir::resource_ref<huge_pages>);

void cases(weir::host_resource& host, weir::device_pool& pool, synchronous_device& synchronous,
           weir::resource_ref<> unknown) {
  launch(pool), keep(pool), borrow(host), borrow(synchronous), own(unknown);
#if CASE == 1  // resource_lacks_property<weir::device_accessible>
  launch(host);
#elif CASE == 2   // resource_is_synchronous_but_must_be_stream_ordered
  launch(synchronous);
#elif CASE == 3   // resource_lacks_property<weir::device_accessible>
  launch(&host);
#elif CASE == 4   // resource_lacks_property<weir::device_accessible>
  launch(unknown);
#elif CASE == 5   // resource_lacks_property<weir::device_accessible>
  keep(weir::limit_adaptor(host, 1));
#elif CASE == 6   // resource_is_synchronous_but_must_be_stream_ordered
  keep(std::move(synchronous));
#elif CASE == 7   // resource_lacks_property<huge_pages>
  map(pool);
#elif CASE == 8   // ref_to_a_temporary_would_dangle
  borrow(synchronous_device());
#elif CASE == 9   // raw_pointer_cannot_be_owned_so_use_weir_unowned
  own(&synchronous);
#elif CASE == 10  // this resource cannot be copied
  own(synchronous);
#elif CASE == 11  // resource_lacks_property<weir::device_accessible>
  weir::buffer<int>(nullptr, host, 1);
#elif CASE == 12  // resource_lacks_property<weir::host_accessible>
  (void)weir::allocator<int>(pool);
#endif
}
