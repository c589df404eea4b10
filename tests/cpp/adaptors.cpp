// Each adaptor's arguments reach the library, and its type says what is true of it.
#include "support.hpp"

namespace {

using weir::device_accessible;
using weir::has_property_v;
using weir::host_accessible;

struct tier {
  using value_type = int;
};
struct audited {};

using over_pool = weir::limit_adaptor<weir::statistics_adaptor<weir::device_pool>>;
static_assert(has_property_v<over_pool, device_accessible> &&
              has_property_v<over_pool, weir::owning_device> &&
              !has_property_v<over_pool, host_accessible>);
static_assert(!weir::is_stream_ordered_v<weir::lock_adaptor<synchronous_host>>);
static_assert(weir::is_stream_ordered_v<weir::slab_pool<synchronous_host>>);
using either = weir::fallback_adaptor<weir::device_pool, weir::pinned_pool>;
static_assert(has_property_v<either, device_accessible> &&
              !has_property_v<either, host_accessible>);

void a_limit_is_out_of_memory_and_can_move() {
  const weir::limit_adaptor limited(weir::host_resource(), 1024, 512);
  void* block = limited.allocate_sync(513);
  CHECK_EQUAL(limited.live_bytes(), 1024);
  CHECK_THROWS(std::bad_alloc, "limit", limited.allocate_sync(1));
  limited.set_limit(2048);
  CHECK_EQUAL(limited.limit(), 2048);
  limited.deallocate_sync(limited.allocate_sync(1), 1);
  limited.deallocate_sync(block, 513);
  CHECK(limited.get_upstream_resource() == weir::host_resource());
}

void statistics_nest() {
  const weir::statistics_adaptor counted(weir::prefetch_adaptor{weir::host_resource()});
  void* outer = counted.allocate(100);
  CHECK_EQUAL(counted.push_scope().live_bytes, 100);
  counted.deallocate(counted.allocate(30), 30);
  CHECK_EQUAL(counted.pop_scope().peak_live_bytes, 30);
  CHECK_EQUAL(counted.counters().peak_live_bytes, 130);
  const std::uint64_t first = counted.open_scope();
  counted.deallocate(outer, 100);
  const std::uint64_t second = counted.open_scope();
  CHECK_EQUAL(counted.close_scope(first).live_bytes, -100);
  CHECK_EQUAL(counted.close_scope(second).live_bytes, 0);
}

void tracking_lists_what_is_outstanding() {
  const weir::tracking_adaptor tracked{weir::host_resource()};
  CHECK(tracked.report().empty());
  void* block = tracked.allocate_sync(77, 512);
  const auto blocks = tracked.outstanding();
  CHECK(blocks.size() == 1 && blocks[0].ptr == block && blocks[0].alignment == 512);
  CHECK_CONTAINS(tracked.report(), ": 77 B\n");
  CHECK_CONTAINS(standard_error_of([&] { tracked.deallocate_sync(block, 78, 512); }), "not freed");
  tracked.deallocate_sync(block, 77, 512);
  CHECK(tracked.outstanding().empty());
}

void a_block_is_found_and_freed_without_its_size() {
  const weir::statistics_adaptor counted{weir::host_resource()};
  char* block = static_cast<char*>(counted.allocate(77));
  const auto found = counted.find_block(block + 76);
  CHECK(found && found->start == block && found->bytes == 77);
  counted.free({}, block);
  CHECK_EQUAL(counted.counters().live_bytes, 0);
  CHECK(!counted.find_block(block));
  CHECK_CONTAINS(standard_error_of([&] { counted.free({}, block); }), "not freed");
}

void a_label_lasts_for_its_scope() {
  const weir::tracking_adaptor tracked{weir::host_resource()};
  const auto allocate_as = [&](const char* text) {
    const weir::allocation_label inner(text);
    return tracked.allocate_sync(1);
  };
  const weir::allocation_label outer("join");
  void *first = allocate_as("hash table"), *second = tracked.allocate_sync(1);
  const auto blocks = tracked.outstanding();
  CHECK(blocks.at(0).label == "hash table" && blocks.at(1).label == "join");
  tracked.deallocate_sync(first, 1);
  tracked.deallocate_sync(second, 1);
}

void logging_writes_to_the_path() {
  FILE* file = tmpfile();
  const weir::logging_adaptor logged(weir::host_resource(),
                                     "/proc/self/fd/" + std::to_string(fileno(file)));
  logged.deallocate_sync(logged.allocate_sync(4321), 4321);
  logged.flush();
  CHECK_CONTAINS(contents_of(file), ",4321,");
}

void a_failure_callback_can_make_room_and_dies_with_its_adaptor() {
  const weir::limit_adaptor limited(weir::host_resource(), 0);
  const auto calls = std::make_shared<int>(0);
  {
    const weir::failure_callback_adaptor patient(limited, 5, [=](size_t bytes, size_t attempt) {
      ++*calls;
      if (bytes > MIB) throw std::runtime_error("hopeless");
      if (attempt == 2) limited.set_limit(bytes);
      return true;
    });
    patient.deallocate_sync(patient.allocate_sync(256), 256);
    CHECK_EQUAL(*calls, 2);
    CHECK_THROWS(weir::error, "hopeless", patient.allocate_sync(2 * MIB));
  }
  CHECK_EQUAL(calls.use_count(), 1);
}

void alignment_is_raised() {
  const weir::alignment_adaptor aligned(weir::host_resource(), MIB);
  void* block = aligned.allocate_sync(1);
  CHECK(is_aligned(block, MIB));
  aligned.deallocate_sync(block, 1);
}

void two_upstreams_share_the_requests() {
  const pretend_device first, second;
  first.book->limit = 100;
  const weir::fallback_adaptor fallback(first, second);
  fallback.deallocate(fallback.allocate(101), 101);
  CHECK(first.book->allocations == 0 && second.book->allocations == 1);
  const weir::routing_adaptor routed(first, second, 50);
  routed.deallocate(routed.allocate(50), 50);
  routed.deallocate(routed.allocate(51), 51);
  CHECK(first.book->allocations == 1 && second.book->allocations == 2);
}

void an_added_property_passes_through_other_adaptors() {
  const weir::property_adaptor second(weir::host_resource(), tier{}, 2);
  const weir::lock_adaptor stack(weir::property_adaptor(second, audited{}));
  const weir::resource_ref<host_accessible, tier, audited> ref = stack;
  CHECK_EQUAL(get_property(ref, tier{}), 2);
  const weir::property_adaptor third(weir::host_resource(), tier{}, 3);
  CHECK_THROWS(weir::error, "tier", weir::fallback_adaptor(second, third));
}

void a_synchronous_resource_becomes_stream_ordered() {
  synchronous_host object;
  {
    const weir::stream_ordered_adaptor ordered(weir::unowned(object));
    ordered.deallocate(ordered.allocate(10), 10);
    const weir::slab_pool pool(weir::unowned(object));
    for (int round = 0; round < 10; ++round) pool.deallocate(pool.allocate(10), 10);
    CHECK_EQUAL(object.book.allocations, 2);
    CHECK(pool.backing() == weir::backing::slabs);
  }
  CHECK(object.book.live.empty());
}

}  // namespace

int main() {
  RUN(a_limit_is_out_of_memory_and_can_move());
  RUN(statistics_nest());
  RUN(tracking_lists_what_is_outstanding());
  RUN(a_block_is_found_and_freed_without_its_size());
  RUN(a_label_lasts_for_its_scope());
  RUN(logging_writes_to_the_path());
  RUN(a_failure_callback_can_make_room_and_dies_with_its_adaptor());
  RUN(alignment_is_raised());
  RUN(two_upstreams_share_the_requests());
  RUN(an_added_property_passes_through_other_adaptors());
  RUN(a_synchronous_resource_becomes_stream_ordered());
}
