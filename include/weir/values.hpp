// Sizes, durations and switches, read as Weir's own options are. Bad text throws invalid_argument.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <weir/buffer.hpp>

namespace weir {

/// "2GiB", "2e9" and so on; "none" is weir::unlimited. "80%" and "0.8" are shares of `whole`.
inline std::size_t parse_size(const std::string& text, std::size_t whole = 0) {
  return detail::result_of<std::size_t>(weir_parse_size, text.c_str(), whole);
}

/// "250ms", "1h30m" and so on. Empty for a word such as "off".
inline std::optional<std::chrono::nanoseconds> parse_duration(const std::string& text) {
  const auto count = detail::result_of<std::int64_t>(weir_parse_duration, text.c_str());
  if (count < 0) return std::nullopt;
  return std::chrono::nanoseconds(count);
}

inline bool parse_switch(const std::string& text) {
  return detail::result_of<bool>(weir_parse_switch, text.c_str());
}

/// What 100% is: see weir_memory_get_total.
inline std::size_t memory_total(memory_type type, int device = current_device) {
  return detail::result_of<std::size_t>(weir_memory_get_total, static_cast<weir_memory_type>(type),
                                        device);
}

}  // namespace weir
