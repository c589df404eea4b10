// Device, host and pinned memory under one set of limits. weir.h describes each call.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weir/options.hpp>
#include <weir/owning_ref.hpp>
#include <weir/pool_properties.hpp>
#include <weir/reservation.hpp>
#include <weir/spillable.hpp>
#include <weir/statistics.hpp>

namespace weir {

using memory_balance = weir_memory_balance;

/// Tries to free that many bytes of device memory, and returns how many it freed. It may run on
/// several threads at once. An exception counts as 0, and is reported on standard error.
using spill_function = std::function<std::size_t(std::size_t bytes)>;

enum class allow_overbooking : bool { no, yes };

struct reserved {
  /// Of size 0 if it would have overbooked, and that was not allowed.
  weir::reservation reservation;
  std::size_t overbooking;
};

struct buffer_resource_settings {
  std::optional<pool_properties> pinned = pinned_memory_disabled;
  /// Without it, no thread checks the device limit.
  std::optional<std::chrono::nanoseconds> spill_check = std::chrono::milliseconds(1);
  std::size_t stream_count = 16;
  /// Without them, it has disabled statistics of its own.
  std::optional<weir::statistics> statistics{};
};

/// Copies share it. So do its reservations, its buffers, and owning handles to its resources.
class buffer_resource {
 public:
  using options = detail::options;

  /// With no limits.
  explicit buffer_resource(const any_resource<device_accessible>& device,
                           const buffer_resource_settings& settings = {})
      : c_(detail::result_of<weir_buffer_resource*>(
            weir_buffer_resource_create, device.native_handle(),
            settings.pinned ? detail::to_c(*settings.pinned).get() : nullptr,
            settings.spill_check ? settings.spill_check->count() : -1, settings.stream_count,
            native_or_null(settings.statistics))) {}

  /// With pinned_memory_disabled or what pinned_pool_properties_from_options gives. It is a
  /// template so that braces still mean the settings.
  template <class Pinned,
            std::enable_if_t<std::is_same_v<Pinned, std::optional<pool_properties>>, int> = 0>
  buffer_resource(const any_resource<device_accessible>& device, const Pinned& pinned)
      : buffer_resource(device, buffer_resource_settings{pinned}) {}

  /// Becomes another owner.
  explicit buffer_resource(const weir_buffer_resource* native)
      : c_(detail::result_of<weir_buffer_resource*>(weir_buffer_resource_clone, native)) {}

  /// By RapidsMPF's keys and spellings, and from `WEIR_*` variables for keys that are not given.
  static buffer_resource from_options(const any_resource<device_accessible>& device,
                                      const options& given = {},
                                      const std::optional<weir::statistics>& shared = {}) {
    const detail::c_options c(given);
    const Owner made(detail::result_of<weir_buffer_resource*>(
        weir_buffer_resource_from_options_sharing, device.native_handle(), c.keys.data(),
        c.values.data(), given.size(), native_or_null(shared)));
    return buffer_resource(made.get());
  }

  static bool supports_pinned(int device = current_device) {
    return detail::result_of<bool>(weir_buffer_resource_supports_pinned, device);
  }

  /// These borrow. An owning handle made from one, Weir's or CCCL's, keeps all of this alive.
  device_resource_ref device_mr() const {
    return device_resource_ref(weir_buffer_resource_device_ref(c_.get()));
  }

  resource_ref<host_accessible> host_mr() const {
    return resource_ref<host_accessible>(weir_buffer_resource_host_ref(c_.get()));
  }

  /// Throws if pinned memory is disabled.
  resource_ref<host_accessible, device_accessible> pinned_mr() const {
    return resource_ref<host_accessible, device_accessible>(
        detail::result_of<weir_resource_ref>(weir_buffer_resource_pinned_ref, c_.get()));
  }

  /// From a temporary, the same three keep all of this alive.
  template <class = void>
  owning_ref<device_resource_ref> device_mr() && {
    return device_mr();
  }
  template <class = void>
  owning_ref<resource_ref<host_accessible>> host_mr() && {
    return host_mr();
  }
  template <class = void>
  owning_ref<resource_ref<host_accessible, device_accessible>> pinned_mr() && {
    return pinned_mr();
  }

  /// The result keeps all of this alive. The tag keeps the linker from taking this function for the
  /// one in older code, whose result has another layout.
  [[gnu::abi_tag("owning")]]
  std::optional<owning_ref<resource_ref<host_accessible, device_accessible>>> try_pinned_mr()
      const {
    if (!weir_buffer_resource_try_pinned_ref(c_.get()).vtable) return std::nullopt;
    return pinned_mr();
  }

  weir::statistics statistics() const {
    const detail::unique<weir_statistics, weir_statistics_release> made(
        detail::result_of<weir_statistics*>(weir_buffer_resource_get_statistics, c_.get()));
    return weir::statistics(made.get());
  }

  std::size_t stream_count() const noexcept { return weir_buffer_resource_stream_count(c_.get()); }

  stream_ref next_stream() const {
    return detail::result_of<weir_stream>(weir_buffer_resource_next_stream, c_.get());
  }

  stream_ref get_stream(std::size_t index) const {
    return detail::result_of<weir_stream>(weir_buffer_resource_get_stream, c_.get(), index);
  }

  void set_limit(memory_type type, std::int64_t bytes) const {
    check(weir_buffer_resource_set_limit(c_.get(), code(type), bytes));
  }

  memory_balance balance(memory_type type) const {
    return detail::struct_of<memory_balance>(weir_buffer_resource_get_balance, c_.get(),
                                             code(type));
  }

  /// All 0 without the option `spill_directory`.
  memory_balance disk_balance() const {
    return detail::struct_of<memory_balance>(weir_buffer_resource_get_disk_balance, c_.get());
  }

  reserved reserve(memory_type type, std::size_t bytes, allow_overbooking allow) const {
    weir_reservation* made = nullptr;
    const auto overbooking = detail::result_of<std::size_t>(
        weir_buffer_resource_reserve, c_.get(), code(type), bytes, static_cast<bool>(allow), &made);
    return {reservation(made), overbooking};
  }

  /// First waits up to `timeout` for the bytes to fit, and spills to make room for them.
  reserved reserve_waiting(memory_type type, std::size_t bytes, std::chrono::nanoseconds timeout,
                           allow_overbooking allow) const {
    weir_reservation* made = nullptr;
    const auto overbooking = detail::result_of<std::size_t>(
        weir_buffer_resource_reserve_waiting, c_.get(), code(type), bytes,
        static_cast<std::uint64_t>(std::max(timeout, timeout.zero()).count()),
        static_cast<bool>(allow), &made);
    return {reservation(made), overbooking};
  }

  /// The first type that fits. If none does, it throws out_of_memory.
  reservation reserve_first(const std::vector<memory_type>& types, std::size_t bytes) const {
    std::vector<weir_memory_type> codes;
    for (const memory_type type : types) codes.push_back(code(type));
    return reservation(detail::result_of<weir_reservation*>(
        weir_buffer_resource_reserve_first, c_.get(), codes.data(), codes.size(), bytes));
  }

  reservation reserve_and_spill(std::size_t bytes, allow_overbooking allow) const {
    return reservation(detail::result_of<weir_reservation*>(
        weir_buffer_resource_reserve_and_spill, c_.get(), bytes, static_cast<bool>(allow)));
  }

  /// Higher priorities run first. A function that holds a copy of this keeps both alive until it
  /// is removed.
  std::uint64_t add_spill_function(spill_function function, std::int32_t priority = 0) const {
    if (!function) throw invalid_argument("the spill function is empty");
    auto kept = std::make_unique<spill_function>(std::move(function));
    const auto id = detail::result_of<std::uint64_t>(weir_buffer_resource_add_spill_function,
                                                     c_.get(), priority, call, kept.get(),
                                                     detail::delete_as<spill_function>);
    (void)kept.release();
    return id;
  }

  void remove_spill_function(std::uint64_t id) const {
    check(weir_buffer_resource_remove_spill_function(c_.get(), id));
  }

  std::size_t spill(std::size_t bytes) const {
    return detail::result_of<std::size_t>(weir_buffer_resource_spill, c_.get(), bytes);
  }

  std::size_t spill_to_make_headroom(std::int64_t headroom = 0) const {
    return detail::result_of<std::size_t>(weir_buffer_resource_spill_to_make_headroom, c_.get(),
                                          headroom);
  }

  const weir_buffer_resource* native_handle() const noexcept { return c_.get(); }

 private:
  using Owner = detail::counted<weir_buffer_resource, weir_buffer_resource_clone,
                                weir_buffer_resource_release>;

  static weir_memory_type code(memory_type type) noexcept {
    return static_cast<weir_memory_type>(type);
  }

  static const weir_statistics* native_or_null(const std::optional<weir::statistics>& shared) {
    return shared ? shared->native_handle() : nullptr;
  }

  static std::size_t call(void* function, std::size_t bytes) noexcept {
    std::size_t freed = 0;
    const auto run = [&] { freed = (*static_cast<spill_function*>(function))(bytes); };
    if (detail::contain(run) != WEIR_OK) {
      std::fprintf(stderr, "weir: a spill function threw: %s\n", weir_last_error_message());
    }
    return freed;
  }

  Owner c_;
};

}  // namespace weir
