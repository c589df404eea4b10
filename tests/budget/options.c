/* Options, as arguments and from the environment. */
#include "budget.h"

static weir_resource_ref device;
static weir_buffer_resource* br;

/* Replaces `br`. The arguments are keys and values in turn. */
#define WITH(...) with((const char* const[]){__VA_ARGS__, NULL})

static weir_status with(const char* const* pairs) {
  const char *keys[8], *values[8];
  size_t count = 0;
  for (; pairs[2 * count]; ++count) {
    keys[count] = pairs[2 * count];
    values[count] = pairs[2 * count + 1];
  }
  weir_buffer_resource_release(br);
  return weir_buffer_resource_from_options(device, keys, values, count, &br);
}

static bool records(void) {
  weir_statistics* statistics = NULL;
  CHECK_OK(weir_buffer_resource_get_statistics(br, &statistics));
  const bool enabled = weir_statistics_is_enabled(statistics);
  weir_statistics_release(statistics);
  return enabled;
}

static void the_defaults_are_those_of_rapidsmpf(void) {
  size_t total = 0;
  KIT_CALL(cuDeviceTotalMem_v2, (size_t*, int), (&total, 0));
  CHECK_OK(weir_buffer_resource_from_options(device, NULL, NULL, 0, &br));
  CHECK_EQUAL(balance_of(br, DEVICE).limit, (total * 8 + 5) / 10 / 256 * 256);
  CHECK_EQUAL(balance_of(br, HOST).limit, INT64_MAX);
  CHECK_EQUAL(weir_buffer_resource_stream_count(br), 16);
  CHECK(ref_of(br, PINNED).vtable == NULL && !records());
}

static void case_and_spaces_do_not_matter(void) {
  CHECK_OK(WITH(" Spill_Device_Limit\t", " 1.5 KB ", "NUM_STREAMS", " 3\n", "statistics", "On",
                "pinned_memory", " YES", "pinned_initial_pool_size", "4MiB", "pinned_max_pool_size",
                "64 mib", "periodic_spill_check", "Disabled"));
  CHECK_EQUAL(balance_of(br, DEVICE).limit, 1280);
  CHECK(weir_buffer_resource_stream_count(br) == 3 && records());
  CHECK(statistics_of(ref_of(br, PINNED)).held_bytes >= 4 * MIB);
  CHECK_EQUAL(statistics_of(ref_of(br, PINNED)).max_size, 64 * MIB);
  CHECK_OK(WITH("pinned_memory", "1", "pinned_max_pool_size", "0", "num_streams", " "));
  CHECK_EQUAL(statistics_of(ref_of(br, PINNED)).max_size, WEIR_UNLIMITED);
  CHECK_EQUAL(weir_buffer_resource_stream_count(br), 16);
}

static void fractions_are_shares_and_none_is_no_bound(void) {
  size_t card = 0, host = 0;
  CHECK_OK(weir_memory_get_total(DEVICE, -1, &card));
  CHECK_OK(weir_memory_get_total(PINNED, -1, &host));
  CHECK_OK(WITH("spill_device_limit", "0.5", "spill_host_limit", "1.0", "pinned_memory", "on",
                "pinned_max_pool_size", "0.4%"));
  CHECK_EQUAL(balance_of(br, DEVICE).limit, card / 2 / 256 * 256);
  CHECK_EQUAL(balance_of(br, HOST).limit, host);
  CHECK_EQUAL(statistics_of(ref_of(br, PINNED)).max_size, (host + 125) / 250);
  CHECK_OK(WITH("spill_device_limit", "none", "spill_host_limit", "none", "pinned_memory", "on",
                "pinned_max_pool_size", "none"));
  CHECK(balance_of(br, DEVICE).limit == INT64_MAX && balance_of(br, HOST).limit == INT64_MAX);
  CHECK_EQUAL(statistics_of(ref_of(br, PINNED)).max_size, WEIR_UNLIMITED);
  CHECK_INVALID(WITH("spill_device_limit", "8EiB"));
  CHECK_MESSAGE_HAS("too large");
}

static void the_pinned_pool_has_an_idle_timeout(void) {
  void* block = NULL;
  CHECK_OK(WITH("pinned_memory", "on", "pinned_idle_timeout", "10ms"));
  CHECK_OK(weir_allocate_sync(ref_of(br, PINNED), MIB, 0, &block));
  CHECK_OK(weir_deallocate_sync(ref_of(br, PINNED), block, MIB, 0));
  CHECK_SOON(statistics_of(ref_of(br, PINNED)).held_bytes == 0);
}

static size_t count_call(void* calls, size_t bytes) {
  ADD(*(int*)calls, 1);
  return bytes;
}

static void a_period_of_zero_checks_and_a_disabling_word_does_not(void) {
  int calls = 0;
  CHECK_OK(WITH("periodic_spill_check", "off"));
  add_function(br, 0, count_call, &calls, NULL);
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, -1));
  pause_ms(SLOW_MS);
  CHECK_EQUAL(LOAD(calls), 0);
  CHECK_OK(WITH("periodic_spill_check", "0"));
  add_function(br, 0, count_call, &calls, NULL);
  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, -1));
  CHECK_SOON(LOAD(calls) > 0);
  CHECK_OK(WITH("periodic_spill_check", "1e14 d"));
  add_function(br, 0, count_call, &calls, NULL);
  pause_ms(SLOW_MS);
}

static void a_bad_key_or_value_is_named(void) {
  const char* const bad[][2] = {{"spill_limit", "1GB"},           {"spill_device_limit", "2G"},
                                {"spill_device_limit", "-5%"},    {"spill_device_limit", "1e30%"},
                                {"periodic_spill_check", "soon"}, {"num_streams", "0"},
                                {"num_streams", "1000000000"},    {"pinned_memory", "maybe"},
                                {"spill_host_limit", "1G"},       {"spill_disk_limit", "-1"},
                                {"pinned_max_pool_size", "off"},  {"statistics", "\xff"}};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; ++i) {
    CHECK_INVALID(WITH(bad[i][0], bad[i][1]));
    CHECK_MESSAGE_HAS(bad[i][0]);
    CHECK(br == NULL);
  }
  CHECK_INVALID(WITH("num_streams", "1", " NUM_streams", "1"));
  CHECK_MESSAGE_HAS("twice");
  CHECK_INVALID(WITH("pinned_memory", "on", "pinned_initial_pool_size", "2GB",
                     "pinned_max_pool_size", "1GB"));
  CHECK_MESSAGE_HAS("pinned_initial_pool_size");
}

static void the_environment_supplies_keys_that_are_not_given(void) {
  setenv("WEIR_SPILL_DEVICE_LIMIT", "2 GiB", 1);
  setenv("WEIR_NUM_STREAMS", "many", 1);
  CHECK_OK(WITH("num_streams", "2"));
  CHECK_EQUAL(balance_of(br, DEVICE).limit, 2048 * MIB);
  CHECK_INVALID(WITH("statistics", "no"));
  CHECK_MESSAGE_HAS("WEIR_NUM_STREAMS");
  CHECK_MESSAGE_HAS("many");
}

int main(void) {
  kit_init();
  weir_any_resource* owner = made(make_device);
  device = REF(owner);
  RUN(the_defaults_are_those_of_rapidsmpf());
  RUN(case_and_spaces_do_not_matter());
  RUN(fractions_are_shares_and_none_is_no_bound());
  RUN(the_pinned_pool_has_an_idle_timeout());
  RUN(a_period_of_zero_checks_and_a_disabling_word_does_not());
  RUN(a_bad_key_or_value_is_named());
  RUN(the_environment_supplies_keys_that_are_not_given());
  weir_any_resource_release(owner);
  return 0;
}
