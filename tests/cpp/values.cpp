// Pools, buffers, the current resource and the NanoVDB resource, on a driver.
#include <weir_kit.h>

#include <numeric>

#include "support.hpp"

namespace {

using weir::device_accessible;
using weir::host_accessible;

template <class Buffer, class = void>
constexpr bool has_stream = false;
template <class Buffer>
constexpr bool has_stream<Buffer, std::void_t<decltype(std::declval<Buffer>().stream())>> = true;

static_assert(has_stream<weir::buffer<int, weir::device_resource_ref>>);
static_assert(!has_stream<weir::buffer<int, weir::synchronous_resource_ref<host_accessible>>>);
static_assert(!std::is_copy_constructible_v<weir::buffer<int>>);
static_assert(std::is_convertible_v<weir::buffer<int, weir::device_pool>, weir::buffer<int>>);
static_assert(!std::is_convertible_v<weir::buffer<int, weir::host_resource>, weir::buffer<int>>);

template <class Resource>
void static_properties_are_true() {
  const Resource resource;
  CHECK(weir::try_resource_cast<weir::any_resource_for<Resource>>(resource));
  CHECK_EQUAL(try_get_property(resource, host_accessible{}),
              (weir::has_property_v<Resource, host_accessible>));
  CHECK_EQUAL(try_get_property(resource, device_accessible{}),
              (weir::has_property_v<Resource, device_accessible>));
  resource.deallocate_sync(resource.allocate_sync(100), 100);
}

void a_pool_takes_its_properties_and_reports_itself() {
  weir::pool_properties properties;
  properties.max_size = 64 * MIB;
  properties.initial_size = 8 * MIB;
  properties.backing = weir::backing::slabs;
  const weir::device_pool pool(properties);
  CHECK(pool.backing() == weir::backing::slabs);
  CHECK(pool.statistics().held_bytes >= 8 * MIB);
  CHECK_EQUAL(get_property(pool, weir::owning_device{}), 0);
  CHECK_THROWS(std::bad_alloc, "", pool.allocate(65 * MIB));
  CHECK(pool.trim() >= 8 * MIB);
  pool.set_max_size(128 * MIB);
  const auto changes = weir::held_changes();
  void* block = pool.allocate_sync(65 * MIB);
  CHECK(weir::held_changes() > changes);
  CHECK_EQUAL(pool.held_ranges().at(0).bytes, pool.statistics().held_bytes);
  pool.record_stream_weak({}, block);
  CHECK_CONTAINS(pool.snapshot(), "68157440");
  CHECK(pool.get_extent(block).bytes >= 65 * MIB);
  CHECK(pool.get_ipc_handle(block).bytes >= 65 * MIB);
  pool.deallocate_sync(block, 65 * MIB);

  CHECK(weir::resource_cast<weir::device_pool>(weir::resource_ref<>(pool)) == pool);
  CHECK_THROWS(weir::invalid_argument, "pool",
               weir::resource_cast<weir::device_pool>(weir::device_resource()));
  properties.page_size = 3;
  CHECK_THROWS(weir::invalid_argument, "page", weir::device_pool(properties));

  const weir::driver_pool native;
  CHECK(weir::driver_pool::borrow(native.pool_handle()) == native);
}

void a_null_pointer_is_the_resource_that_was_current() {
  const weir::device_pool pool;
  weir::set_current_resource(pool);
  pretend_device* none = nullptr;
  const weir::device_resource_ref from_null = none, from_literal = nullptr;
  weir::reset_current_resource();
  CHECK(from_null == pool && from_literal == pool && from_null != nullptr);
  CHECK(weir::current_resource() == weir::device_resource());
  CHECK_THROWS(weir::error, "host_accessible", weir::resource_ref<host_accessible>(nullptr));
}

void a_buffer_keeps_its_contents_across_streams_and_memories() {
  const kit_stream first = kit_stream_create(), second = kit_stream_create();
  std::vector<int> numbers(1000);
  std::iota(numbers.begin(), numbers.end(), 0);
  {
    weir::buffer<int> device(first, weir::device_pool(), 1000);
    device.write(numbers.data(), 1000);
    device.resize(second, 5000);
    device.resize(second, 1000);
    CHECK(device.capacity() == 5000 && device.stream() == second);
    device.shrink_to_fit(first);
    CHECK(device.capacity() == 1000 && device.copy(second).to_vector() == numbers);

    auto mapped = weir::make_buffer<int>(first, weir::pinned_resource(0), 1);
    kit_fill(first, mapped.data(), sizeof(int), 3, 20);
    mapped.order_before(second);
    kit_check(second, mapped.data(), sizeof(int), 3, 0);
    CHECK(kit_wrong_words() == 0 && mapped.stream() == first);

    auto pinned = weir::make_buffer<int>(second, weir::pinned_pool(), 10);
    pinned.fill(-1);
    pinned.copy_from(device, 3, 2, 500);
    device.reset(second);
    pinned.wait();
    CHECK(pinned[1] == -1 && pinned[2] == 500 && pinned[4] == 502 && pinned[5] == -1);
    CHECK(pinned.is_write_done() && pinned.memory_type() == weir::memory_type::pinned_host);
    CHECK(device.empty() && device.to_vector().empty());
    CHECK_THROWS(weir::invalid_argument, "", pinned.write(numbers.data(), 11));
    CHECK_THROWS(std::bad_alloc, "length", pinned.resize(second, SIZE_MAX / 4 + 2));
    CHECK_EQUAL(pinned.size(), 10);
  }
  kit_stream_destroy(first);
  kit_stream_destroy(second);
}

struct alignas(1024) wide {
  char byte;
};

void a_buffer_owns_a_handle_and_borrows_a_ref() {
  auto object = std::make_shared<synchronous_host>();
  auto owning = weir::make_buffer<wide>(object, 2);
  CHECK(is_aligned(owning.data(), 1024) && owning.alignment() == 1024);
  CHECK_EQUAL(object.use_count(), 2);
  owning.reset();
  CHECK_EQUAL(object.use_count(), 1);

  weir::buffer<int, weir::synchronous_resource_ref<host_accessible>> borrowing(*object, 2);
  borrowing.fill(7);
  borrowing.resize(100);
  CHECK(borrowing[1] == 7 && borrowing.copy()[0] == 7 && borrowing.resource() == object.get());
  CHECK_EQUAL(object->book.allocations, 4);

  pretend_device device;
  const weir::buffer<int> by_ref(nullptr, weir::device_resource_ref(device), 4);
  CHECK(device.book.use_count() == 1 && device.book->live.size() == 1);
}

void a_scalar_waits_for_its_stream() {
  const kit_stream stream = kit_stream_create();
  {
    weir::device_scalar<std::uint32_t> scalar(stream, weir::device_pool(), 41);
    CHECK_EQUAL(scalar.value(), 41);
    kit_fill(stream, scalar.data(), 4, 9, 5);
    CHECK(scalar.value() != 41);
    scalar.set_value(42);
    CHECK_EQUAL(scalar.value(), 42);
  }
  kit_stream_destroy(stream);
}

void scratch_is_reused_until_it_is_outgrown() {
  const weir::statistics_adaptor counted{weir::device_pool()};
  weir::scratch_pool scratch(counted);
  const auto needing = [](std::size_t needed) {
    return [=](void* storage, std::size_t& bytes) {
      bytes = needed;
      return storage ? 7 : 0;
    };
  };
  for (const std::size_t needed : {1000, 0, 900, 5000}) {
    CHECK_EQUAL(scratch.run(nullptr, needing(needed)), 7);
  }
  CHECK_EQUAL(scratch.run(nullptr, [](void*, std::size_t& bytes) { return bytes = MIB, 3; }), 3);
  CHECK_EQUAL(counted.counters().total_blocks, 2);
  CHECK_EQUAL(counted.counters().live_bytes, scratch.size());
}

struct slow_device : weir::sync_from_async<slow_device> {
  weir::device_pool pool;
  void* allocate(weir_stream stream, std::size_t bytes, std::size_t alignment) {
    void* block = pool.allocate(stream, bytes, alignment);
    kit_fill(stream, block, bytes, 1, 20);
    return block;
  }
  void deallocate(weir_stream stream, void* ptr, std::size_t bytes, std::size_t alignment) {
    pool.deallocate(stream, ptr, bytes, alignment);
  }
  [[maybe_unused]] friend void get_property(const slow_device&, device_accessible) {}
};

void sync_from_async_memory_is_ready_on_any_stream() {
  slow_device object;
  const kit_stream stream = kit_stream_create();
  void* block = object.allocate_sync(KIB);
  kit_check(stream, block, KIB, 1, 0);
  CHECK_EQUAL(kit_wrong_words(), 0);
  object.deallocate_sync(block, KIB);
  kit_stream_destroy(stream);
}

void a_paused_pool_keeps_its_buffers() {
  const weir::device_pool pool;
  const weir::device_scalar<int> scalar(legacy_stream, pool, 42);
  pool.pause(weir::pause_to::host, weir::keep_host_memory::yes);
  CHECK(pool.paused() && pool.statistics().held_bytes == 0);
  CHECK_THROWS(std::exception, "paused", scalar.value());
  pool.resume();
  CHECK_THROWS(std::exception, "needs a directory", pool.pause(weir::pause_to::disk));
  pool.pause(weir::pause_to::disk, ".");
  pool.resume();
  CHECK(!pool.paused() && scalar.value() == 42);
}

}  // namespace

int main() {
  skip_without_driver();
  kit_init();
  RUN(static_properties_are_true<weir::host_resource>());
  RUN(static_properties_are_true<weir::pinned_resource>());
  RUN(static_properties_are_true<weir::device_resource>());
  RUN(static_properties_are_true<weir::managed_resource>());
  RUN(static_properties_are_true<weir::device_pool>());
  RUN(static_properties_are_true<weir::pinned_pool>());
  RUN(static_properties_are_true<weir::driver_pool>());
  RUN(a_pool_takes_its_properties_and_reports_itself());
  RUN(a_null_pointer_is_the_resource_that_was_current());
  RUN(a_buffer_keeps_its_contents_across_streams_and_memories());
  RUN(a_buffer_owns_a_handle_and_borrows_a_ref());
  RUN(a_paused_pool_keeps_its_buffers());
  RUN(a_scalar_waits_for_its_stream());
  RUN(scratch_is_reused_until_it_is_outgrown());
  RUN(sync_from_async_memory_is_ready_on_any_stream());
}
