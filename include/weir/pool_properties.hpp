// The settings for a pool.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <weir/detail/handle.hpp>

namespace weir {

/// For a maximum size or a release threshold: no bound.
inline constexpr std::size_t unlimited = WEIR_UNLIMITED;

/// Where a pool's memory comes from.
enum class backing : weir_backing {
  automatic = WEIR_BACKING_AUTO,
  mapped = WEIR_BACKING_MAPPED,
  slabs = WEIR_BACKING_SLABS,
};

/// How a driver pool is shared with other processes.
enum class export_handle_type : weir_export_handle_type {
  none = WEIR_EXPORT_NONE,
  posix_fd = WEIR_EXPORT_POSIX_FD,
  fabric = WEIR_EXPORT_FABRIC,
};

/// A field that is not set has the library's default; weir.h describes each by its setter. A wrong
/// value is refused when a pool is made.
// The tag changes with the fields, so that no inline function built for fewer is linked in their
// place.
struct [[gnu::abi_tag("fields12")]] pool_properties {
  std::optional<std::size_t> initial_size{};
  std::optional<std::size_t> max_size{};
  std::optional<std::size_t> release_threshold{};
  std::optional<std::size_t> page_size{};
  std::optional<int> device{};
  std::optional<int> numa_node{};
  std::optional<weir::backing> backing{};
  std::optional<weir::export_handle_type> export_handle_type{};
  std::optional<bool> eager_fences{};
  std::optional<bool> compact{};
  std::optional<std::size_t> headroom{};
  std::optional<std::chrono::nanoseconds> idle_timeout{};
};

namespace detail {

/// The library refuses 0 too, but would name C's constant.
inline void check_max_size(std::optional<std::size_t> bytes) {
  if (bytes == std::size_t{0}) {
    throw invalid_argument("a maximum size of 0 is ambiguous; use weir::unlimited for no limit");
  }
}

template <class Value, class Field>
void set_if(weir_status (*set)(weir_pool_properties*, Value), weir_pool_properties* made,
            const std::optional<Field>& field) {
  if (field) check(set(made, static_cast<Value>(*field)));
}

inline auto to_c(const pool_properties& properties) {
  check_max_size(properties.max_size);
  unique<weir_pool_properties, weir_pool_properties_destroy> owned(
      result_of<weir_pool_properties*>(weir_pool_properties_create));
  auto* made = owned.get();
  set_if(weir_pool_properties_set_initial_size, made, properties.initial_size);
  set_if(weir_pool_properties_set_max_size, made, properties.max_size);
  set_if(weir_pool_properties_set_release_threshold, made, properties.release_threshold);
  set_if(weir_pool_properties_set_page_size, made, properties.page_size);
  set_if(weir_pool_properties_set_device, made, properties.device);
  set_if(weir_pool_properties_set_numa_node, made, properties.numa_node);
  set_if(weir_pool_properties_set_backing, made, properties.backing);
  set_if(weir_pool_properties_set_export_handle_type, made, properties.export_handle_type);
  set_if(weir_pool_properties_set_eager_fences, made, properties.eager_fences);
  set_if(weir_pool_properties_set_compact, made, properties.compact);
  set_if(weir_pool_properties_set_headroom, made, properties.headroom);
  if (const auto& timeout = properties.idle_timeout) {
    check(weir_pool_properties_set_idle_timeout(made, timeout->count()));
  }
  return owned;
}

}  // namespace detail
}  // namespace weir
