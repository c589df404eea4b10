// The calls that NanoVDB makes of a resource, and types with the names of its own.
#include <memory_resource>
#include <weir/nanovdb.hpp>

#include "support.hpp"

namespace nanovdb::cuda {

/// With the static pair of version 13.0.
class DeviceResource {
 public:
  static inline ledger book;
  static void* allocateAsync(std::size_t bytes, std::size_t, weir_stream stream) {
    return book.take(bytes, stream);
  }
  static void deallocateAsync(void* ptr, std::size_t bytes, std::size_t, weir_stream stream) {
    book.give(ptr, bytes, stream);
  }
};

class PinnedResource : public std::pmr::monotonic_buffer_resource {};
class MallocResource : public std::pmr::monotonic_buffer_resource {};
template <class Wrapped>
struct AsyncFromSync {};
template <class Wrapped>
struct ResourceRef {};

}  // namespace nanovdb::cuda

namespace {

namespace theirs = nanovdb::cuda;
using weir::device_accessible;
using weir::host_accessible;

static_assert(
    std::is_convertible_v<theirs::PinnedResource&,
                          weir::synchronous_resource_ref<host_accessible, device_accessible>>);
static_assert(!std::is_convertible_v<theirs::MallocResource&, weir::device_resource_ref>);
using wrapped_twice = theirs::AsyncFromSync<theirs::ResourceRef<theirs::MallocResource>>;
static_assert(weir::has_property_v<wrapped_twice, device_accessible> &&
              !weir::has_property_v<wrapped_twice, host_accessible>);

void nanovdbs_resource_is_a_ref_and_an_upstream() {
  theirs::DeviceResource resource;
  const weir::device_resource_ref ref = resource;
  ref.deallocate(ref.allocate(100), 100);
  const weir::statistics_adaptor counted(resource);
  static_assert(weir::has_property_v<decltype(counted), device_accessible>);
  counted.deallocate(counted.allocate(100), 100);
  CHECK(resource.book.allocations == 2 && resource.book.live.empty());
}

template <class Resource>
void a_literal_zero_is_the_null_stream() {
  pretend_device object;
  Resource resource(weir::unowned(object));
  void* block = resource.allocate_async(100, Resource::DEFAULT_ALIGNMENT, 0);
  CHECK(object.book->last_stream == legacy_stream);
  resource.deallocate_async(block, 100, Resource::DEFAULT_ALIGNMENT, 0);
  CHECK(object.book->live.empty());
}

void with_no_resource_set_the_default_pool_serves() {
  using resource = weir::nanovdb_resource;
  void* block = resource::allocateAsync(100, resource::DEFAULT_ALIGNMENT, 0);
  const auto pool = weir::resource_cast<weir::device_pool>(weir::current_resource());
  CHECK_EQUAL(pool.statistics().live_bytes, 256);
  resource::deallocateAsync(block, 100, resource::DEFAULT_ALIGNMENT, 0);
  CHECK_EQUAL(pool.statistics().live_bytes, 0);
}

// NanoVDB makes these calls, with a raw stream, on a static default instance and on copies.
void nanovdb_frees_to_the_resource_that_served() {
  static weir::nanovdb_resource standard;
  constexpr std::size_t alignment = weir::nanovdb_resource::DEFAULT_ALIGNMENT;
  static_assert(alignment >= 32);
  const weir::device_pool first, second;
  weir::set_current_resource(first);
  void* ordered = standard.allocate_async(100, alignment, weir_stream{});
  void* at_once = standard.allocate(100, alignment);
  weir::set_current_resource(second);
  void* older_seam = weir::nanovdb_resource::allocateAsync(100, alignment, weir_stream{});
  weir::reset_current_resource();
  weir::nanovdb_resource bound(second);
  CHECK(bound == standard && !(bound != standard));
  void* chosen = bound.allocate_async(100, alignment, weir_stream{});
  CHECK(first.statistics().live_bytes == 512 && second.statistics().live_bytes == 512);

  bound.deallocate_async(ordered, 100, alignment, weir_stream{});
  standard.deallocate(at_once, 100, alignment);
  weir::nanovdb_resource::deallocateAsync(older_seam, 100, alignment, weir_stream{});
  standard.deallocate_async(chosen, 100, alignment, weir_stream{});
  standard.deallocate_async(standard.allocate_async(0, alignment, nullptr), 0, alignment, nullptr);
  CHECK(first.statistics().live_bytes == 0 && second.statistics().live_bytes == 0);
  CHECK_CONTAINS(standard_error_of([&] { standard.deallocate(chosen, 100, alignment); }),
                 "not a live");
}

}  // namespace

int main() {
  skip_without_driver();
  RUN(nanovdbs_resource_is_a_ref_and_an_upstream());
  RUN(a_literal_zero_is_the_null_stream<weir::nanovdb_resource>());
  RUN(a_literal_zero_is_the_null_stream<weir::any_resource<device_accessible>>());
  RUN(with_no_resource_set_the_default_pool_serves());
  RUN(nanovdb_frees_to_the_resource_that_served());
}
