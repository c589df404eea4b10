// What a buffer_resource has in common with RapidsMPF's: owning refs, options and statistics.
#include "support.hpp"

namespace {

using pinned_ref = weir::resource_ref<weir::host_accessible, weir::device_accessible>;

/// `get` asks something of a temporary.
template <class Get>
void the_result_keeps_the_buffer_resource_alive(Get get) {
  const auto witness = std::make_shared<int>();
  weir::buffer_resource br(weir::device_pool(), {weir::pool_properties()});
  br.add_spill_function([witness](std::size_t) { return std::size_t{0}; });
  {
    const auto kept = get(std::move(br));
    CHECK_EQUAL(witness.use_count(), 2);
    kept->deallocate_sync(kept->allocate_sync(100), 100);
  }
  CHECK_EQUAL(witness.use_count(), 1);
}

void refs_from_a_temporary_keep_it_alive() {
  using br = weir::buffer_resource;
  the_result_keeps_the_buffer_resource_alive([](br last) { return last.try_pinned_mr(); });
  the_result_keeps_the_buffer_resource_alive([](br last) { return br(last).device_mr(); });
  the_result_keeps_the_buffer_resource_alive([](br last) { return br(last).host_mr(); });
  the_result_keeps_the_buffer_resource_alive([](br last) { return br(last).pinned_mr(); });
}

void the_owning_result_is_used_as_a_plain_one_is() {
  const weir::buffer_resource br(weir::device_pool(), {weir::pool_properties()});
  static_assert(std::is_same_v<decltype(br.pinned_mr()), pinned_ref>);
  const std::optional<pinned_ref> plain = br.try_pinned_mr();
  auto owning = br.try_pinned_mr();
  CHECK(plain == owning && *owning == br.pinned_mr());
  const weir::pinned_resource other;
  CHECK(owning.value_or(other) == *plain);
  owning = pinned_ref(other);
  CHECK(*owning == other);
  owning = plain;
  const weir::any_resource<weir::host_accessible> owner = *owning;
  CHECK(owner == *plain);
}

void options_give_the_pinned_pools_properties() {
  CHECK(!weir::pinned_pool_properties_from_options({{"pinned_max_pool_size", "1 MiB"}}));
  const weir::device_pool pool;
  CHECK(!weir::buffer_resource(pool, weir::pinned_memory_disabled).try_pinned_mr());

  const auto properties =
      weir::pinned_pool_properties_from_options({{"pinned_memory", "on"},
                                                 {"pinned_initial_pool_size", "2 MiB"},
                                                 {"pinned_max_pool_size", "4 MiB"}});
  CHECK(properties->initial_size == 2 * MIB && properties->max_size == 4 * MIB);
  const weir::buffer_resource br(pool, {properties});
  CHECK_THROWS(weir::out_of_memory, "limit", br.pinned_mr().allocate_sync(5 * MIB));

  CHECK(!weir::pinned_pool_properties_from_options(
             {{"pinned_memory", "on"}, {"pinned_max_pool_size", "0"}})
             ->max_size);
  CHECK_THROWS(weir::invalid_argument, "pinned_memory",
               weir::pinned_pool_properties_from_options({{"pinned_memory", "perhaps"}}));
  CHECK_THROWS(weir::invalid_argument, "unknown option", weir::get_option({}, "pinned"));
}

void statistics_cross_as_text_and_add_up() {
  const weir::statistics statistics;
  statistics.add("sent", 1024);
  statistics.add_report_entry("traffic", {"sent"}, weir::formatter::bytes);
  statistics.merge(weir::statistics::deserialize(statistics.serialize()));
  CHECK_CONTAINS(statistics.report(), "traffic: 2 KiB");

  const weir::buffer_resource br{weir::device_pool()};
  weir::memory_scope scope(br.device_mr(), statistics, "load");
  br.device_mr().deallocate(br.device_mr().allocate(100), 100);
  scope.end();
  CHECK_EQUAL(statistics.get_scope("load").largest_bytes, 100);
}

}  // namespace

int main() {
  skip_without_driver();
  RUN(refs_from_a_temporary_keep_it_alive());
  RUN(the_owning_result_is_used_as_a_plain_one_is());
  RUN(options_give_the_pinned_pools_properties());
  RUN(statistics_cross_as_text_and_add_up());
}
