// Refs made from a null pointer, and refs from owners that are temporaries.
#include <weir_kit.h>

#include <thread>

#include "support.hpp"

namespace {

using device_ref = weir::device_resource_ref;

constexpr std::size_t large = 64 * MIB;

void cycle(device_ref ref, std::size_t bytes = large) {
  ref.deallocate_sync(ref.allocate_sync(bytes), bytes);
}

std::size_t held_behind(device_ref ref) {
  return weir::resource_cast<weir::device_pool>(ref).statistics().held_bytes;
}

/// A ref that was made while this resource was current, and has left it some idle memory.
device_ref bound_to(const weir::any_resource<weir::device_accessible>& resource) {
  weir::set_current_resource(resource);
  const device_ref ref = nullptr;
  cycle(ref);
  return ref;
}

void a_null_ref_binds_when_it_is_made() {
  const device_ref early;
  const device_ref limited = bound_to(weir::limit_adaptor(weir::device_pool(), large));
  const weir::statistics_adaptor counted{weir::device_pool()};
  weir::set_current_resource(counted);
  cycle(early);
  cycle(limited);
  CHECK_THROWS(weir::out_of_memory, "limit", limited.allocate(large + 1));
  CHECK_EQUAL(counted.counters().total_blocks, 0);
  CHECK(early == weir::device_resource() && limited != counted && device_ref() == counted);
  weir::reset_current_resource();
}

void a_null_ref_passes_for_its_resource() {
  const weir::device_pool pool;
  const weir::statistics_adaptor counted(pool);
  const device_ref ref = bound_to(counted);
  CHECK(ref.native_handle().object == device_ref().native_handle().object);
  CHECK(weir::any_resource<>(ref).native_handle().object == counted.native_handle().object);
  CHECK(!(ref < counted) && !(counted < ref));
  weir_resource_ref upstream;
  CHECK_OK(weir_resource_get_upstream(ref.native_handle(), &upstream));
  CHECK(device_ref(upstream) == pool);
  counted.deallocate(ref.allocate(100), 100);
  CHECK_EQUAL(counted.counters().live_bytes, 0);
  weir::reset_current_resource();
}

void a_replaced_pool_keeps_no_idle_memory() {
  const device_ref ref = bound_to(weir::device_pool());
  CHECK(held_behind(ref) >= large);
  weir::reset_current_resource();
  CHECK_EQUAL(held_behind(ref), 0);
  ref.deallocate(ref.allocate(large), large);
  CHECK_EQUAL(held_behind(ref), 0);
}

void a_pool_keeps_its_memory_for_as_long_as_the_user_holds_it() {
  std::optional<weir::device_pool> pool(std::in_place);
  const device_ref first = bound_to(weir::statistics_adaptor(*pool));
  const device_ref second = bound_to(weir::limit_adaptor(*pool, large));
  weir::reset_current_resource();
  cycle(first);
  CHECK(pool->statistics().held_bytes >= large);
  std::optional<weir::buffer<char>> buffer(std::in_place, nullptr, *pool, large);
  pool.reset();
  buffer.reset();
  CHECK_EQUAL(held_behind(second), 0);
}

void a_pool_that_is_made_current_again_keeps_its_memory_again() {
  const device_ref ref = bound_to(weir::device_pool());
  weir::reset_current_resource();
  weir::set_current_resource(ref);
  cycle(ref);
  CHECK(held_behind(ref) >= large);
  weir::reset_current_resource();
  CHECK_EQUAL(held_behind(ref), 0);
}

void pools_are_trimmed_behind_a_second_upstream_and_a_buffer_resource() {
  std::optional<weir::device_pool> pool(std::in_place);
  const device_ref second = *pool;
  bound_to(weir::routing_adaptor(weir::device_pool(), *pool, KIB));
  pool.reset();
  std::optional<weir::buffer_resource> br(weir::device_pool{});
  const device_ref budgeted = bound_to(br->device_mr());
  CHECK_EQUAL(held_behind(second), 0);
  weir::reset_current_resource();
  CHECK(held_behind(budgeted) >= large);
  br.reset();
  CHECK_EQUAL(held_behind(budgeted), 0);
}

void a_default_scratch_pool_outlives_the_current_resource() {
  weir::pool_properties small_pages;
  small_pages.page_size = 2 * MIB;
  const device_ref ref = bound_to(weir::device_pool(small_pages));
  {
    weir::scratch_pool scratch;
    CHECK(scratch.reserve(nullptr, 100));
    weir::reset_current_resource();
    CHECK(held_behind(ref) < large);
    CHECK(scratch.reserve(nullptr, large));
    CHECK(held_behind(ref) >= large);
  }
  CHECK_EQUAL(held_behind(ref), 0);
}

void a_resource_that_no_null_ref_has_met_is_destroyed() {
  pretend_device object;
  weir::set_current_resource(object);
  (void)weir::buffer<char>(nullptr, 0);
  weir::reset_current_resource();
  CHECK_EQUAL(object.book.use_count(), 1);
}

void null_refs_work_while_another_thread_replaces_the_resource() {
  std::thread user([] {
    for (int round = 0; round < 200; ++round) cycle(nullptr, KIB);
  });
  for (int round = 0; round < 10; ++round) weir::set_current_resource(weir::device_pool());
  user.join();
  weir::reset_current_resource();
}

/// `get` is given an owner of a user's object, and gives what it asked of a temporary around that.
template <class Get>
void the_result_keeps_the_resource_alive(Get get) {
  const auto object = std::make_shared<pretend_device>();
  {
    const auto kept = get(weir::any_resource<weir::device_accessible>(object));
    CHECK_EQUAL(object.use_count(), 2);
    const weir::resource_ref<> ref = kept;
    ref.deallocate(kept->allocate(100), 100);
  }
  CHECK_EQUAL(object.use_count(), 1);
}

void a_ref_from_a_temporary_owns() {
  the_result_keeps_the_resource_alive(
      [](auto owner) { return weir::lock_adaptor(owner).get_upstream_resource(); });
  the_result_keeps_the_resource_alive(
      [](auto owner) { return weir::buffer<char>(nullptr, owner, 1).resource(); });

  const auto object = std::make_shared<pretend_device>();
  const auto buffer =
      weir::make_buffer<char>(nullptr, weir::lock_adaptor(object).get_upstream_resource(), 1);
  CHECK_EQUAL(object.use_count(), 2);
}

void a_ref_from_a_temporary_that_borrows_a_users_object_borrows_it() {
  pretend_device object;
  const auto ref = weir::buffer<char, device_ref>(nullptr, object, 1).resource();
  CHECK(!ref.owns() && ref == &object);
}

}  // namespace

int main() {
  skip_without_driver();
  kit_init();
  RUN(a_null_ref_binds_when_it_is_made());
  RUN(a_null_ref_passes_for_its_resource());
  RUN(a_replaced_pool_keeps_no_idle_memory());
  RUN(a_pool_keeps_its_memory_for_as_long_as_the_user_holds_it());
  RUN(a_pool_that_is_made_current_again_keeps_its_memory_again());
  RUN(pools_are_trimmed_behind_a_second_upstream_and_a_buffer_resource());
  RUN(a_default_scratch_pool_outlives_the_current_resource());
  RUN(a_resource_that_no_null_ref_has_met_is_destroyed());
  RUN(null_refs_work_while_another_thread_replaces_the_resource());
  RUN(a_ref_from_a_temporary_owns());
  RUN(a_ref_from_a_temporary_that_borrows_a_users_object_borrows_it());
}
