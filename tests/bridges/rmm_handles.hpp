// RMM's refs and its current resource, with Weir's resources in them.
#pragma once

#include <sys/mman.h>

#include <set>
#include <unordered_set>

#include "rmm_support.hpp"

namespace handles {

using rmm_ref = rmm::device_async_resource_ref;
using weir_ref = weir::device_resource_ref;

inline const rmm::cuda_device_id first_device{0};

inline void rmms_refs_to_one_pool_are_equal() {
  weir::device_pool pool, other;
  weir::rmm_resource wrapped(pool), stranger(other);
  std::vector<rmm_ref> refs{rmm_ref(wrapped), rmm_ref(weir_ref(pool))};
#if !WEIR_RMM_HAS_BASE_CLASS
  weir::any_resource<weir::device_accessible> narrowed = pool;
  cuda::mr::any_resource<cuda::mr::device_accessible> owned(pool);
  refs.insert(refs.end(), {rmm_ref(pool), rmm_ref(narrowed), rmm_ref(owned)});
  rmm_ledger theirs;
  for (const rmm_ref& ref : refs) CHECK(ref == pool && weir_ref(ref) == pool);
  CHECK(rmm_ref(pool) != rmm_ref(theirs) && rmm_ref(pool) != rmm_ref(other));
  CHECK_THROWS(weir::out_of_memory, "", rmm_allocate(refs[2], std::size_t{1} << 50));
#endif
  for (const rmm_ref& first : refs) {
    for (const rmm_ref& second : refs) CHECK(first == second);
    CHECK(first != rmm_ref(stranger) && rmm_ref(stranger) != first);
  }
}

inline void a_wrapped_pool_is_the_same_key_as_the_pool() {
  const weir::device_pool pool;
  weir::rmm_resource wrapped(pool);
  rmm_ledger theirs;
  CHECK_EQUAL((std::set<weir_ref>{pool, &wrapped, &theirs}.size()), 2);
  CHECK_EQUAL((std::unordered_set<weir_ref>{pool, &wrapped, &theirs}.size()), 2);
  CHECK(*weir_ref(pool) == wrapped && *weir_ref(&theirs) == theirs && theirs != *weir_ref(pool));
}

inline void a_ref_from_a_temporary_converts_and_owns() {
  const auto kept = weir::rmm_resource(weir::device_pool()).get_upstream_resource();
  rmm_ref ref = decltype(kept)(kept);
  rmm_deallocate(ref, rmm_allocate(ref, 100), 100);
}

/// Makes a resource current in RMM alone. From 26.06 RMM owns a copy.
template <class Resource>
void set_in_rmm(Resource& resource) {
#if WEIR_RMM_HAS_BASE_CLASS
  rmm::mr::set_per_device_resource(first_device, &resource);
#else
  rmm::mr::set_per_device_resource(first_device, resource);
#endif
}

inline bool is_served_by(const rmm_ledger& resource, weir_ref ref) {
  const int before = resource.book->allocations;
  ref.deallocate(ref.allocate(100), 100);
  return resource.book->allocations == before + 1;
}

inline void a_null_argument_binds_to_whichever_was_set_last() {
  const weir::device_pool installed, later;
  rmm_ledger first, second;
  weir::install_in_rmm(installed, 0);
  CHECK(weir_ref() == installed);

  set_in_rmm(first);
  const weir_ref bound = nullptr;
  CHECK(is_served_by(first, bound));
  CHECK_THROWS(rmm::out_of_memory, "ledger", bound.allocate(2048 * MIB));

  set_in_rmm(second);
  weir::set_current_resource(later);
  CHECK(weir_ref() == later && is_served_by(first, bound));

  set_in_rmm(first);
  CHECK(is_served_by(first, nullptr) && is_served_by(first, nullptr));

#if WEIR_RMM_HAS_BASE_CLASS
  rmm::mr::set_per_device_resource_ref(first_device, second);
  CHECK(is_served_by(second, nullptr));
#endif

  weir::rmm_resource restored(installed);
  set_in_rmm(restored);
  CHECK(weir_ref() == installed);
  weir::install_in_rmm(later, 0);
  CHECK(weir_ref() == later);
}

#if WEIR_RMM_HAS_BASE_CLASS
inline void a_destroyed_resource_in_rmms_table_is_not_touched() {
  const weir::device_pool pool;
  weir::install_in_rmm(pool, 0);
  const std::size_t page = sysconf(_SC_PAGESIZE);
  void* memory = mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  auto* gone = new (memory) rmm_ledger;
  set_in_rmm(*gone);
  gone->~rmm_ledger();
  CHECK_EQUAL(mprotect(memory, page, PROT_NONE), 0);

  CHECK(weir_ref().native_handle().object == memory);
  weir::set_current_resource(pool);
  CHECK(weir_ref() == pool);
  weir::install_in_rmm(pool, 0);
  munmap(memory, page);
}

inline void restoring_the_installed_pointer_gives_the_pool_itself_again() {
  const weir::device_pool pool;
  rmm_ledger scoped;
  weir::install_in_rmm(pool, 0);
  auto* installed = rmm::mr::set_per_device_resource(first_device, &scoped);
  CHECK(is_served_by(scoped, nullptr));
  set_in_rmm(*installed);
  CHECK(weir::resource_cast<weir::device_pool>(weir_ref()) == pool);
}
#endif

}  // namespace handles
