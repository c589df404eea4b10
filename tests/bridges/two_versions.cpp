// Two shared objects, each with its own RMM, share one pool.
//
//   two_versions OLDER.so NEWER.so [--gpu]
#include <dlfcn.h>

#include "plugin.h"
#include "support.hpp"

namespace {

const plugin& load(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror());
  CHECK(library);
  return *static_cast<const plugin*>(dlsym(library, "the_plugin"));
}

void one_frees_what_the_other_allocated(const weir::device_pool& pool, const plugin& first,
                                        const plugin& second) {
  void* block = first.allocate(1001);
  CHECK_EQUAL(pool.statistics().live_bytes, 1024);
  second.deallocate(block, 1001);
  CHECK_EQUAL(pool.statistics().live_bytes, 0);
}

void they_share_one_limit(const plugin& first, const plugin& second) {
  void* block = first.allocate(48 * MIB);
  CHECK(block && !second.allocate(48 * MIB));
  second.deallocate(block, 48 * MIB);
}

void a_cpp_resource_crosses_to_the_other(const plugin& maker, const plugin& user) {
  const weir::statistics_adaptor counted(
      weir::unowned(weir::device_resource_ref(maker.own_resource())));
  user.install(counted.native_handle());
  user.deallocate(user.allocate(100), 100);
  CHECK(counted.counters().total_bytes == 100 && counted.counters().live_bytes == 0);
  CHECK(!user.allocate(2048 * MIB));
  CHECK_THROWS(std::bad_alloc, "the ledger is full",
               weir::device_resource_ref(maker.own_resource()).allocate(2048 * MIB));
}

void rmms_own_containers_use_the_pool(const weir::device_pool& pool, const plugin& user) {
  const weir::statistics_adaptor counted(pool);
  user.install(counted.native_handle());
  CHECK_EQUAL(user.round_trip(42), 42);
  CHECK_EQUAL(counted.counters().total_blocks, 1);
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc >= 3);
  skip_without_driver();
  const plugin &older = load(argv[1]), &newer = load(argv[2]);
  CHECK(older.rmm_version < newer.rmm_version);
  weir::pool_properties properties;
  properties.max_size = 64 * MIB;
  const weir::device_pool pool(properties);
  older.install(pool.native_handle());
  newer.install(pool.native_handle());

  RUN(one_frees_what_the_other_allocated(pool, older, newer));
  RUN(one_frees_what_the_other_allocated(pool, newer, older));
  RUN(they_share_one_limit(older, newer));
  RUN(they_share_one_limit(newer, older));
  if (argc > 3) {
    RUN(rmms_own_containers_use_the_pool(pool, older));
    RUN(rmms_own_containers_use_the_pool(pool, newer));
  }
  RUN(a_cpp_resource_crosses_to_the_other(older, newer));
  RUN(a_cpp_resource_crosses_to_the_other(newer, older));
}
