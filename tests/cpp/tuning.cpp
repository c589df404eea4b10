// Registered streams, and the properties and statistics that tune a pool.
#include <weir_kit.h>

#include <chrono>
#include <thread>

#include "support.hpp"

namespace {

using namespace std::chrono_literals;

static_assert(!std::is_copy_constructible_v<weir::registered_stream>);

void a_registration_moves_and_ends_with_its_object() {
  const weir::device_pool pool;
  const kit_stream stream = kit_stream_create();
  {
    weir::registered_stream first(stream, weir::never_captured);
    const weir::registered_stream second = std::move(first), again(stream);
    CHECK(first.get() == nullptr && second.get() == stream);
    for (int round = 0; round < 100; ++round) pool.free(stream, pool.allocate(stream, 1000));
    const weir::pool_statistics busy = pool.statistics();
    CHECK(busy.unfenced_claimed_bytes > 0);
    CHECK(busy.unfenced_claimed_bytes <= busy.unfenced_budget_bytes);
    CHECK_EQUAL(busy.forced_fences, 0);
  }
  CHECK_EQUAL(pool.statistics().unfenced_claimed_bytes, 0);
  CHECK_EQUAL(weir_stream_unregister(stream), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_THROWS(weir::invalid_argument, "default stream", weir::registered_stream(nullptr));
  kit_stream_destroy(stream);
}

void peaks_start_again_from_the_present() {
  const weir::device_pool pool;
  void* kept = pool.allocate_sync(MIB);
  pool.deallocate_sync(pool.allocate_sync(8 * MIB), 8 * MIB);
  CHECK_EQUAL(pool.statistics().peak_live_bytes, 9 * MIB);
  pool.reset_peaks();
  CHECK_EQUAL(pool.statistics().peak_live_bytes, MIB);
  pool.deallocate_sync(kept, MIB);
}

void idle_pages_go_back(const weir::pool_properties& properties) {
  const weir::device_pool pool(properties);
  pool.deallocate_sync(pool.allocate_sync(16 * MIB), 16 * MIB);
  for (int waited = 0; pool.statistics().held_bytes; ++waited) {
    CHECK(waited < 3000);
    std::this_thread::sleep_for(10ms);
  }
}

void an_idle_timeout_and_a_headroom_reach_the_pool() {
  weir::pool_properties impatient, modest;
  impatient.idle_timeout = 10ms;
  idle_pages_go_back(impatient);
  CHECK_THROWS(weir::invalid_argument, "idle", weir::driver_pool(impatient));
  modest.headroom = std::size_t{1} << 50;
  idle_pages_go_back(modest);
}

void settings_are_read_from_text() {
  const std::size_t card = weir::memory_total(weir::memory_type::device);
  CHECK_EQUAL(weir::parse_size("0.5", card), card / 2);
  CHECK(weir::parse_size("16Mi") == 16 * MIB && weir::parse_size("none") == weir::unlimited);
  CHECK_THROWS(weir::invalid_argument, "\"2G\"; the unit is ambiguous", weir::parse_size("2G"));
  CHECK(weir::parse_duration("1m30s") == 90s && !weir::parse_duration("off"));
  CHECK(weir::parse_switch("On") && !weir::parse_switch("0"));
  const auto pinned = weir::pinned_pool_properties_from_options(
      {{"pinned_memory", "on"}, {"pinned_idle_timeout", "2s"}});
  CHECK(pinned->idle_timeout == 2s);
}

void a_refusal_has_the_spelling_of_cpp() {
  weir::pool_properties nothing;
  nothing.max_size = 0;
  CHECK_THROWS(weir::invalid_argument, "weir::unlimited", weir::device_pool(nothing));
  CHECK_THROWS(weir::invalid_argument, "weir::unlimited", weir::device_pool().set_max_size(0));
}

}  // namespace

int main() {
  skip_without_driver();
  kit_init();
  RUN(a_registration_moves_and_ends_with_its_object());
  RUN(peaks_start_again_from_the_present());
  RUN(an_idle_timeout_and_a_headroom_reach_the_pool());
  RUN(settings_are_read_from_text());
  RUN(a_refusal_has_the_spelling_of_cpp());
}
