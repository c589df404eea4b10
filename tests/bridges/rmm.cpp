// The RMM bridge, as far as it goes without the CUDA runtime. gpu.cu has the rest.
#include "call_chain.hpp"
#include "rmm_handles.hpp"
#include "rmm_support.hpp"

namespace {

static_assert(std::is_convertible_v<weir::rmm_resource&, rmm::device_async_resource_ref>);
// Under nvcc with g++ 12, the refs of RMM 26.04 take no type that lacks its base class.
#if !defined(__NVCC__) || RMM_IS_BEFORE(26, 2) || !WEIR_RMM_HAS_BASE_CLASS
static_assert(std::is_convertible_v<weir::device_pool&, rmm::device_async_resource_ref>);
#endif
static_assert(!std::is_convertible_v<rmm_ledger*, weir::resource_ref<weir::host_accessible>>);
static_assert(!std::is_convertible_v<weir::resource_ref<weir::host_accessible>&,
                                     rmm::device_async_resource_ref>);
#if WEIR_RMM_HAS_BASE_CLASS
using base = rmm::mr::device_memory_resource;
static_assert(std::is_base_of_v<base, weir::rmm_resource>);
static_assert(!std::is_convertible_v<weir::resource_ref<weir::host_accessible>, base*>);
#endif

weir::device_pool small_pool() {
  weir::pool_properties properties;
  properties.max_size = 8 * MIB;
  return weir::device_pool(properties);
}

void rmm_resource_throws_rmms_exceptions() {
  weir::rmm_resource resource(small_pool());
  CHECK_THROWS(rmm::out_of_memory, "out_of_memory", rmm_allocate(resource, 9 * MIB));
  rmm::device_async_resource_ref converted = resource.get_upstream_resource();
  CHECK_THROWS(rmm::out_of_memory, "out_of_memory", rmm_allocate(converted, 9 * MIB));
  weir::rmm_resource empty{weir::any_resource<weir::device_accessible>()};
  CHECK_THROWS(rmm::bad_alloc, "null", rmm_allocate(empty, 1));
}

void either_side_frees_the_others_block() {
  const weir::device_pool pool;
  weir::rmm_resource resource(pool), same(pool), stranger(small_pool());
  CHECK(resource == same && resource != stranger);
  CHECK(weir::device_resource_ref(&resource) == pool);
  pool.deallocate(rmm_allocate(resource, 100), 100);
  rmm_deallocate(same, pool.allocate(100), 100);
  CHECK_EQUAL(pool.statistics().live_bytes, 0);
}

void a_null_stream_from_rmm_means_what_the_maker_chose() {
  pretend_device object;
  weir::rmm_resource usual(object), per_thread(object, cudaStreamPerThread);
  void* block = rmm_allocate(usual, 1);
  CHECK(object.book->last_stream == cudaStreamLegacy);
  rmm_deallocate(per_thread, block, 1);
  CHECK(object.book->last_stream == cudaStreamPerThread);
}

void one_call_makes_a_resource_current_in_both() {
  weir::install_in_rmm(small_pool(), 0);
  const auto pool = weir::resource_cast<weir::device_pool>(weir::current_resource());
  auto current = rmm::mr::get_per_device_resource_ref(rmm::cuda_device_id(0));
  void* block = rmm_allocate(current, 100);
  CHECK_EQUAL(pool.statistics().live_bytes, 256);
  rmm_deallocate(current, block, 100);
#if WEIR_RMM_HAS_BASE_CLASS
  CHECK(pool ==
        weir::device_resource_ref(rmm::mr::get_per_device_resource(rmm::cuda_device_id(0))));
#endif
}

void an_rmm_resource_is_an_upstream() {
  rmm_ledger object;
  const auto shared = std::make_shared<rmm_ledger>();
  {
    const weir::slab_pool pool(weir::unowned(&object));
    pool.deallocate(pool.allocate(100), 100);
    const weir::limit_adaptor limited(shared, 4096 * MIB);
    limited.deallocate(limited.allocate(100), 100);
    CHECK_THROWS(weir::out_of_memory, "the ledger is full", limited.allocate(2048 * MIB));
  }
  CHECK(object.book->allocations == 1 && object.book->live.empty());
  CHECK_EQUAL(shared->book->allocations, 1);
}

struct stores_rmms_ref {
  rmm::device_async_resource_ref mr;
  explicit stores_rmms_ref(weir::device_resource_ref given) : mr(given) {}
};

void refs_do_not_depend_on_the_variables_they_were_made_from() {
  rmm_ledger first, second;
  weir::device_resource_ref ours = first;
  rmm::device_async_resource_ref copied = ours;
  rmm::device_async_resource_ref direct(ours);
  stores_rmms_ref stored(ours);
  ours = second;
  for (auto ref : {copied, direct, stored.mr}) rmm_deallocate(ref, rmm_allocate(ref, 100), 100);

  rmm::device_async_resource_ref theirs = first;
  CHECK(ours != theirs && ours != NULL);
  ours = theirs;
  CHECK(ours == theirs && theirs == ours);
  theirs = rmm::device_async_resource_ref(second);
  ours.deallocate(ours.allocate(256), 256);
  CHECK(ours != theirs);
  CHECK(first.book->allocations == 4 && second.book->allocations == 0);
}

void host_refs_convert_both_ways() {
  const weir::statistics_adaptor counted{weir::pinned_resource()};
  const weir::resource_ref<weir::host_accessible, weir::device_accessible> ours = counted;
  const rmm::host_device_async_resource_ref theirs = ours;
  const weir::resource_ref<weir::host_accessible> back = theirs;
  back.deallocate(back.allocate(100), 100);
  CHECK_EQUAL(counted.counters().total_bytes, 100);
}

#if WEIR_RMM_HAS_BASE_CLASS
void a_pointer_comes_back_as_itself_and_a_stand_in_is_reused() {
  rmm_ledger object;
  const weir::device_resource_ref ref = &object;
  const base* pointer = ref;
  base& reference = *ref;
  CHECK(pointer == &object && &reference == &object && ref == pointer && ref->is_equal(object));

  const weir::device_pool pool;
  base* first = weir::device_resource_ref(pool);
  base* second = weir::device_resource_ref(pool);
  CHECK(first == second && weir::device_resource_ref(first) == pool);
}
#endif

#if RMM_IS_BEFORE(25, 12)
void overloads_that_round_the_size_may_be_mixed() {
  const weir::device_pool pool;
  weir::rmm_resource resource(pool);
  for (const std::size_t bytes : {1, 100, 255, 257}) {
    for (const std::size_t alignment : {2, 16, 256}) {
      resource.deallocate(resource.allocate_async(bytes, alignment, default_stream), bytes);
      resource.deallocate_async(resource.allocate(bytes), bytes, alignment, default_stream);
    }
  }
  CHECK_EQUAL(pool.statistics().live_bytes, 0);
  void* block = resource.allocate(100);
  CHECK_CONTAINS(standard_error_of([&] { resource.deallocate(block, 512); }), "512");
  resource.deallocate(block, 100);
}
#endif

}  // namespace

int main() {
  skip_without_driver();
  RUN(rmm_resource_throws_rmms_exceptions());
  RUN(either_side_frees_the_others_block());
  RUN(a_null_stream_from_rmm_means_what_the_maker_chose());
  RUN(one_call_makes_a_resource_current_in_both());
  RUN(an_rmm_resource_is_an_upstream());
  RUN(refs_do_not_depend_on_the_variables_they_were_made_from());
  RUN(a_call_chain_works_at_every_stage_of_migration());
  RUN(handles::rmms_refs_to_one_pool_are_equal());
  RUN(handles::a_wrapped_pool_is_the_same_key_as_the_pool());
  RUN(handles::a_ref_from_a_temporary_converts_and_owns());
  RUN(handles::a_null_argument_binds_to_whichever_was_set_last());
  RUN(host_refs_convert_both_ways());
#if WEIR_RMM_HAS_BASE_CLASS
  RUN(handles::a_destroyed_resource_in_rmms_table_is_not_touched());
  RUN(handles::restoring_the_installed_pointer_gives_the_pool_itself_again());
  RUN(a_pointer_comes_back_as_itself_and_a_stand_in_is_reused());
#endif
#if RMM_IS_BEFORE(25, 12)
  RUN(overloads_that_round_the_size_may_be_mixed());
#endif
}
