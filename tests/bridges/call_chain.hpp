// Three functions written for RMM, built with every mix of old and new parameter types.
#pragma once

#include "rmm_support.hpp"

namespace chain {

/// Outlives the call that made it, as a container does.
struct column {
  rmm::device_async_resource_ref mr;
  void* data;
};

#if WEIR_RMM_HAS_BASE_CLASS
using old_parameter = rmm::mr::device_memory_resource*;

template <class Resource>
column make_column(Resource mr) {
  if (mr == nullptr || !mr) abort();
  rmm::device_async_resource_ref ref = mr;
  return {ref, rmm_allocate(ref, 100)};
}

template <class Resource>
void* scratch(std::size_t bytes, Resource mr) {
#if RMM_IS_BEFORE(25, 12) || defined(RMM_ENABLE_LEGACY_MR_INTERFACE)
  mr->deallocate(mr->allocate(1), 1);
  return mr->allocate(bytes, rmm::cuda_stream_view{});
#else
  mr->deallocate(rmm::cuda_stream_view{}, mr->allocate(rmm::cuda_stream_view{}, 1), 1);
  return mr->allocate(rmm::cuda_stream_view{}, bytes);
#endif
}

template <class Resource>
void release(void* ptr, std::size_t bytes, Resource mr) {
#if RMM_IS_BEFORE(25, 12) || defined(RMM_ENABLE_LEGACY_MR_INTERFACE)
  mr->deallocate(ptr, bytes, rmm::cuda_stream_view{});
#else
  mr->deallocate(rmm::cuda_stream_view{}, ptr, bytes);
#endif
}

template <class Resource>
Resource* as_argument(Resource& resource) {
  return &resource;
}
#else
using old_parameter = rmm::device_async_resource_ref;

template <class Resource>
column make_column(Resource mr) {
  return {mr, rmm_allocate(mr, 100)};
}

template <class Resource>
void* scratch(std::size_t bytes, Resource mr) {
  rmm_deallocate(mr, rmm_allocate(mr, 1), 1);
  return rmm_allocate(mr, bytes);
}

template <class Resource>
void release(void* ptr, std::size_t bytes, Resource mr) {
  rmm_deallocate(mr, ptr, bytes);
}

template <class Resource>
Resource& as_argument(Resource& resource) {
  return resource;
}
#endif

using new_parameter = weir::device_resource_ref;

template <class Inner, class Resource>
column join(std::size_t scratch_bytes, Resource mr) {
  release<Resource>(scratch<Inner>(scratch_bytes, mr), scratch_bytes, mr);
  return make_column<Inner>(mr);
}

template <class Middle, class Inner, class Resource>
column query(std::size_t scratch_bytes, Resource mr) {
  return join<Inner, Middle>(scratch_bytes, mr);
}

template <class Outer, class Middle, class Inner>
void works() {
  rmm_ledger theirs;
  const weir::statistics_adaptor counted(weir::limit_adaptor(weir::device_pool(), MIB));
  weir::rmm_resource ours(counted);

  column first = query<Middle, Inner, Outer>(999, as_argument(theirs));
  column second = query<Middle, Inner, Outer>(999, as_argument(ours));
  CHECK(theirs.book->allocations == 3 && counted.counters().total_blocks == 3);
  rmm_deallocate(first.mr, first.data, 100);
  rmm_deallocate(second.mr, second.data, 100);
  CHECK(theirs.book->live.empty() && counted.counters().live_bytes == 0);

  CHECK_THROWS(rmm::out_of_memory, "ledger",
               query<Middle, Inner, Outer>(2048 * MIB, as_argument(theirs)));
  CHECK_THROWS(rmm::out_of_memory, "limit",
               query<Middle, Inner, Outer>(2048 * MIB, as_argument(ours)));

  if constexpr (std::is_same_v<Outer, new_parameter>) {
    weir::set_current_resource(counted);
    column third = query<Middle, Inner, Outer>(999, static_cast<rmm_ledger*>(nullptr));
    weir::reset_current_resource();
    CHECK_EQUAL(counted.counters().live_bytes, 100);
    rmm_deallocate(third.mr, third.data, 100);
  }
}

template <class Outer>
void works_under() {
  works<Outer, old_parameter, old_parameter>();
  works<Outer, old_parameter, new_parameter>();
  works<Outer, new_parameter, old_parameter>();
  works<Outer, new_parameter, new_parameter>();
}

}  // namespace chain

inline void a_call_chain_works_at_every_stage_of_migration() {
  chain::works_under<chain::old_parameter>();
  chain::works_under<chain::new_parameter>();
}
