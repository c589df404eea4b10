// BufferResource, its reservations, spilling and statistics.
#include <weir_kit.h>

#include "support.hpp"

namespace {

using weir::allow_overbooking;
using weir::memory_type;

weir::buffer_resource with_pinned_memory() {
  weir::buffer_resource_settings settings;
  settings.pinned.emplace();
  settings.spill_check.reset();
  settings.stream_count = 2;
  settings.statistics.emplace();
  return weir::buffer_resource(weir::device_pool(), settings);
}

template <class Keep>
void keeps_it_alive(Keep keep) {
  const auto witness = std::make_shared<int>();
  {
    std::optional<weir::buffer_resource> br = with_pinned_memory();
    br->add_spill_function([witness](std::size_t) { return std::size_t{0}; });
    const auto kept = keep(*br);
    br.reset();
    CHECK_EQUAL(witness.use_count(), 2);
  }
  CHECK_EQUAL(witness.use_count(), 1);
}

void every_owner_keeps_the_whole_alive() {
  keeps_it_alive([](auto& br) { return br; });
  keeps_it_alive([](auto& br) { return weir::any_resource<>(br.device_mr()); });
  keeps_it_alive([](auto& br) { return weir::any_resource<>(br.host_mr()); });
  keeps_it_alive([](auto& br) { return weir::any_resource<>(br.pinned_mr()); });
  keeps_it_alive([](auto& br) { return weir::buffer<int>(nullptr, br.device_mr(), 1); });
  keeps_it_alive([](auto& br) { return br.reserve_first({memory_type::host}, 1); });
}

void options_are_read_and_pinned_memory_is_optional() {
  const weir::device_pool pool;
  const auto br = weir::buffer_resource::from_options(
      pool, {{"spill_device_limit", "1 MiB"}, {"num_streams", "3"}});
  CHECK_EQUAL(br.balance(memory_type::device).limit, MIB);
  CHECK(br.stream_count() == 3 && br.get_stream(0) == br.get_stream(3));
  CHECK(!br.try_pinned_mr() && with_pinned_memory().try_pinned_mr());
  CHECK_THROWS(weir::invalid_argument, "pinned", br.pinned_mr());
  CHECK_THROWS(weir::invalid_argument, "colour",
               weir::buffer_resource::from_options(pool, {{"colour", "red"}}));
}

void reservations_pay_for_buffers_and_moves() {
  const auto br = with_pinned_memory();
  br.set_limit(memory_type::device, 4096);
  const auto refused = br.reserve(memory_type::device, 5000, allow_overbooking::no);
  CHECK(refused.reservation.size() == 0 && refused.overbooking == 904);
  const auto late = br.reserve_waiting(memory_type::device, 5000, -std::chrono::seconds(1),
                                       allow_overbooking::no);
  CHECK_EQUAL(late.overbooking, 904);

  auto [room, overbooking] = br.reserve(memory_type::device, 4096, allow_overbooking::no);
  room.shrink(96);
  CHECK(overbooking == 0 && room.split(1000).size() == 1000);
  auto numbers = room.make_buffer<int>(br.next_stream(), 500);
  numbers.fill(5);
  CHECK_EQUAL(room.size(), 1000);

  auto elsewhere = br.reserve_first({memory_type::device, memory_type::pinned_host}, 2000);
  CHECK_THROWS(weir::invalid_argument, "",
               br.reserve_first({memory_type::host}, 1).move(std::move(numbers)));
  const auto moved = elsewhere.move(std::move(numbers));
  CHECK(numbers.empty() && moved.memory_type() == memory_type::pinned_host);
  CHECK(moved.to_vector() == std::vector<int>(500, 5));
}

void a_spill_function_that_throws_frees_nothing() {
  const auto br = with_pinned_memory();
  const auto id = br.add_spill_function(
      [](std::size_t) -> std::size_t { throw std::runtime_error("the disk is full"); }, 1);
  br.add_spill_function([](std::size_t bytes) { return bytes; });
  CHECK_CONTAINS(standard_error_of([&] { CHECK_EQUAL(br.spill(10), 10); }), "the disk is full");
  br.remove_spill_function(id);
  br.set_limit(memory_type::device, 0);
  CHECK(standard_error_of([&] { CHECK_EQUAL(br.spill_to_make_headroom(7), 7); }).empty());
  CHECK_EQUAL(br.reserve_and_spill(9, allow_overbooking::yes).size(), 9);
}

void a_spillable_stays_while_it_is_acquired() {
  const auto br = with_pinned_memory();
  const weir::stream_ref stream = br.next_stream();
  weir::spillable data(weir::buffer<std::uint32_t>(stream, br.device_mr(), KIB));
  {
    const auto held = data.acquire(stream);
    kit_fill(stream, held.data(), held.size() * 4, 3, 5);
    CHECK_EQUAL(br.spill(1), 0);
  }
  data.spill();
  CHECK(data.memory_type() == memory_type::pinned_host);
  kit_check(stream, data.acquire(stream).data(), 4 * KIB, 3, 0);
  CHECK_EQUAL(kit_wrong_words(), 0);
  CHECK_EQUAL(std::move(data).into_buffer(stream).size(), KIB);
}

void a_spillable_goes_to_the_disk_and_is_prefetched_back() {
  const auto br = weir::buffer_resource::from_options(
      weir::device_pool(),
      {{"spill_host_limit", "0"}, {"spill_directory", "."}, {"spill_disk_limit", "4KiB"}});
  const weir::stream_ref stream = br.next_stream();
  const weir::spillable data(weir::buffer<std::uint32_t>(stream, br.device_mr(), KIB));
  const weir::spillable more(weir::buffer<char>(stream, br.device_mr(), 1));
  kit_fill(stream, data.acquire(stream).data(), 4 * KIB, 3, 5);
  data.spill_async();
  data.wait();
  CHECK(data.location() == weir::location::disk && data.memory_type() == memory_type::host);
  CHECK(br.disk_balance().live == 4 * KIB && br.disk_balance().available == 0);
  more.spill_async();
  CHECK_THROWS(weir::out_of_memory, "disk", more.wait());
  data.prefetch();
  data.wait();
  CHECK(data.location() == weir::location::device);
  kit_check(stream, data.acquire(stream).data(), 4 * KIB, 3, 0);
  CHECK_EQUAL(kit_wrong_words(), 0);
}

void a_scope_is_recorded_however_it_ends() {
  const auto br = with_pinned_memory();
  const weir::statistics figures = br.statistics();
  {
    weir::memory_scope outer(br.device_mr(), figures, "outer");
    weir::memory_scope inner(br.device_mr(), figures, "inner");
    weir::buffer<char>(nullptr, br.device_mr(), 300).reset();
    CHECK_EQUAL(inner.end().peak_live_bytes, 300);
    CHECK_THROWS(weir::error, "ended", inner.end());
  }
  CHECK_CONTAINS(figures.to_json(), "\"outer\"");
  CHECK_CONTAINS(figures.report({br.device_mr()}), "inner");
  CHECK_EQUAL(figures.get("alloc-device-bytes").sum, 300);
  CHECK_EQUAL(weir::get_memory_record(br.device_mr()).total_bytes, 300);
}

}  // namespace

int main() {
  skip_without_driver();
  kit_init();
  RUN(every_owner_keeps_the_whole_alive());
  RUN(options_are_read_and_pinned_memory_is_optional());
  RUN(reservations_pay_for_buffers_and_moves());
  RUN(a_spill_function_that_throws_frees_nothing());
  RUN(a_spillable_stays_while_it_is_acquired());
  RUN(a_spillable_goes_to_the_disk_and_is_prefetched_back());
  RUN(a_scope_is_recorded_however_it_ends());
}
