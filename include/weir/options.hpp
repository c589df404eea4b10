// A buffer_resource's options, read without making one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weir/pool_properties.hpp>

namespace weir {
namespace detail {

using options = std::vector<std::pair<std::string, std::string>>;

/// Options as the C calls take them. It borrows the strings.
struct c_options {
  explicit c_options(const options& given) {
    for (const auto& [key, value] : given) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  std::vector<const char*> keys, values;
};

}  // namespace detail

/// What `buffer_resource::from_options` would use for this key: see weir_option_get.
inline std::int64_t get_option(const detail::options& given, const std::string& key,
                               int device = current_device) {
  const detail::c_options c(given);
  return detail::result_of<std::int64_t>(weir_option_get, c.keys.data(), c.values.data(),
                                         given.size(), key.c_str(), device);
}

/// For a buffer_resource that is to have no pinned memory.
inline constexpr std::optional<pool_properties> pinned_memory_disabled{};

/// The pinned pool that the options ask for, or pinned_memory_disabled unless `pinned_memory` is
/// on.
inline std::optional<pool_properties> pinned_pool_properties_from_options(
    const detail::options& given = {}) {
  if (!get_option(given, "pinned_memory")) return pinned_memory_disabled;
  pool_properties properties;
  properties.initial_size = get_option(given, "pinned_initial_pool_size");
  if (const std::size_t most = get_option(given, "pinned_max_pool_size"))
    properties.max_size = most;
  if (const std::int64_t time = get_option(given, "pinned_idle_timeout"); time >= 0)
    properties.idle_timeout = std::chrono::nanoseconds(time);
  return properties;
}

}  // namespace weir
