// Weir's resources in CCCL's concepts and handles, and CCCL's in Weir's.
#include <weir/cccl.hpp>

#include "support.hpp"

namespace {

namespace mr = cuda::mr;

#if CCCL_VERSION < 3001000
template <class Resource, class... Tags>
constexpr bool is_ordered = mr::async_resource_with<Resource, Tags...>;
template <class Resource, class... Tags>
constexpr bool is_synchronous = mr::resource_with<Resource, Tags...>;
template <class... Tags>
using cccl_ref = mr::async_resource_ref<Tags...>;
#else
template <class Resource, class... Tags>
constexpr bool is_ordered = mr::resource_with<Resource, Tags...>;
template <class Resource, class... Tags>
constexpr bool is_synchronous = mr::synchronous_resource_with<Resource, Tags...>;
template <class... Tags>
using cccl_ref = mr::resource_ref<Tags...>;
#endif

using device_ref = cccl_ref<mr::device_accessible>;
using synchronous_handle = weir::any_synchronous_resource<weir::host_accessible>;

static_assert(is_ordered<weir::device_pool, mr::device_accessible>);
static_assert(is_ordered<weir::pinned_pool, mr::device_accessible, mr::host_accessible>);
static_assert(is_ordered<weir::limit_adaptor<weir::host_resource>, mr::host_accessible>);
static_assert(is_ordered<weir::device_resource_ref, mr::device_accessible>);
static_assert(!is_ordered<weir::device_pool, mr::host_accessible>);
static_assert(!is_ordered<weir::host_resource, mr::device_accessible>);
static_assert(is_synchronous<synchronous_handle, mr::host_accessible> &&
              !is_ordered<synchronous_handle>);
static_assert(!std::is_convertible_v<weir::resource_ref<weir::host_accessible>&, device_ref>);
static_assert(!std::is_convertible_v<cccl_ref<mr::host_accessible>&, weir::device_resource_ref>);
static_assert(std::is_convertible_v<weir::device_pool&, weir::resource_ref<mr::device_accessible>>);

// Lasting copies are found by their bytes, so padding would make a new one each time.
static_assert(sizeof(device_ref) == 2 * sizeof(void*));

const cuda::stream_ref null_stream{cudaStream_t{}};

template <class Handle>
void allocate_and_free(Handle& handle) {
#if CCCL_VERSION < 3001000
  handle.deallocate_async(handle.allocate_async(100, 64, null_stream), 100, 64, null_stream);
  handle.deallocate(handle.allocate(100, 64), 100, 64);
#else
  handle.deallocate(null_stream, handle.allocate(null_stream, 100, 64), 100, 64);
  handle.deallocate_sync(handle.allocate_sync(100, 64), 100, 64);
#endif
}

struct tier {
  using value_type = int;
};

void cccls_ref_calls_an_owning_handle() {
  weir::statistics_adaptor counted(weir::property_adaptor(weir::host_resource(), tier{}, 2));
  cccl_ref<mr::host_accessible, tier> ref = counted;
  allocate_and_free(ref);
  CHECK(counted.counters().total_bytes == 200 && counted.counters().live_bytes == 0);
  CHECK_EQUAL(get_property(ref, tier{}), 2);

  weir::resource_ref<weir::host_accessible, tier> borrowed = counted;
  const cccl_ref<mr::host_accessible, tier> converted = borrowed;
  CHECK_EQUAL(get_property(converted, tier{}), 2);
}

void cccls_ref_does_not_depend_on_the_weir_variable() {
  pretend_device first, second;
  weir::device_resource_ref variable = first;
  device_ref copied = variable;
  device_ref direct(variable);
  device_ref braced{variable};
  variable = second;
  for (device_ref ref : {copied, direct, braced}) allocate_and_free(ref);
  CHECK(first.book->allocations == 6 && second.book->allocations == 0);
}

/// Knows only CCCL, in both generations.
struct cccl_resource {
  std::shared_ptr<ledger> book = std::make_shared<ledger>();

#if CCCL_VERSION < 3001000
  void* allocate_async(size_t bytes, size_t, cuda::stream_ref) { return book->take(bytes); }
  void deallocate_async(void* ptr, size_t bytes, size_t, cuda::stream_ref) {
    book->give(ptr, bytes);
  }
  void* allocate(size_t bytes, size_t) { return book->take(bytes); }
  void deallocate(void* ptr, size_t bytes, size_t) { book->give(ptr, bytes); }
#else
  void* allocate(cuda::stream_ref, size_t bytes, size_t) {
    if (bytes > book->limit) throw cuda::cuda_error(cudaErrorMemoryAllocation, "the pool is full");
    return book->take(bytes);
  }
  void deallocate(cuda::stream_ref, void* ptr, size_t bytes, size_t) { book->give(ptr, bytes); }
  void* allocate_sync(size_t bytes, size_t) { return book->take(bytes); }
  void deallocate_sync(void* ptr, size_t bytes, size_t) { book->give(ptr, bytes); }
#endif

  bool operator==(const cccl_resource& other) const { return book == other.book; }
  bool operator!=(const cccl_resource& other) const { return book != other.book; }
  [[maybe_unused]] friend void get_property(const cccl_resource&, mr::device_accessible) {}
};

void weirs_ref_does_not_depend_on_the_cccl_variable() {
  cccl_resource first, second;
  device_ref variable = first;
  weir::device_resource_ref ref = variable;
  variable = device_ref(second);
  allocate_and_free(ref);
  CHECK(first.book->allocations == 2 && second.book->allocations == 0);
  const weir::device_resource_ref again = device_ref(first);
  CHECK(again.native_handle().object == ref.native_handle().object);
}

void a_cccl_resource_is_an_upstream_that_runs_out_of_memory() {
  cccl_resource upstream;
  weir::statistics_adaptor counted(upstream);
  static_assert(weir::has_property_v<decltype(counted), weir::device_accessible>);
  allocate_and_free(counted);
  CHECK_EQUAL(upstream.book->allocations, 2);
  CHECK_THROWS(weir::out_of_memory, "", counted.allocate(upstream.book->limit + 1));
}

#if CCCL_VERSION >= 3002000
void a_cccl_copy_keeps_a_buffer_resource_alive() {
  const auto witness = std::make_shared<int>();
  std::optional<weir::buffer_resource> br(weir::device_pool{});
  br->add_spill_function([witness](std::size_t) { return std::size_t{0}; });
  std::optional<mr::any_resource<mr::host_accessible>> host(br->host_mr());
  device_ref borrowed = br->device_mr();
  std::optional<mr::any_resource<mr::device_accessible>> device(borrowed);
  br.reset();
  allocate_and_free(*host);
  host.reset();
  allocate_and_free(*device);
  CHECK_EQUAL(witness.use_count(), 2);
  device.reset();
  CHECK_EQUAL(witness.use_count(), 1);
}

void ownership_survives_a_pass_through_either_kind_of_ref() {
  std::optional<cccl_resource> original(std::in_place);
  const std::weak_ptr<ledger> alive = original->book;
  mr::any_resource<mr::device_accessible> owner = weir::device_resource_ref(device_ref(*original));
  original.reset();
  CHECK(!alive.expired());
  allocate_and_free(owner);
  owner = mr::any_resource<mr::device_accessible>(weir::device_pool());
  CHECK(alive.expired());
  allocate_and_free(owner);
}

template <class Resource>
void a_ref_survives_a_move_of_cccls_owner(Resource resource) {
  static_assert(std::is_nothrow_move_constructible_v<Resource>);
  mr::any_resource<mr::device_accessible> owner(resource);
  device_ref ref = owner;
  auto moved = std::move(owner);
  CHECK(ref == device_ref(moved));
  allocate_and_free(ref);
}

void refs_survive_moves_of_cccls_owners() {
  const weir::device_pool pool;
  a_ref_survives_a_move_of_cccls_owner(pool);
  a_ref_survives_a_move_of_cccls_owner(weir::any_resource<weir::device_accessible>(pool));
  a_ref_survives_a_move_of_cccls_owner(weir::limit_adaptor(pool, MIB));
  a_ref_survives_a_move_of_cccls_owner(weir::fallback_adaptor(pool, weir::device_resource()));
}
#endif

}  // namespace

int main() {
  skip_without_driver();
  RUN(cccls_ref_calls_an_owning_handle());
  RUN(cccls_ref_does_not_depend_on_the_weir_variable());
  RUN(weirs_ref_does_not_depend_on_the_cccl_variable());
  RUN(a_cccl_resource_is_an_upstream_that_runs_out_of_memory());
#if CCCL_VERSION >= 3002000
  RUN(a_cccl_copy_keeps_a_buffer_resource_alive());
  RUN(ownership_survives_a_pass_through_either_kind_of_ref());
  RUN(refs_survive_moves_of_cccls_owners());
#endif
}
