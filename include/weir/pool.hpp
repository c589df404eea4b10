// Weir's pools and the driver's. weir.h describes each call under the same name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>
#include <weir/any_resource.hpp>
#include <weir/pool_properties.hpp>

namespace weir {

using pool_statistics = weir_pool_statistics;
using ipc_handle = weir_ipc_handle;
using share_handle = weir_share_handle;
using shared_pool = weir_shared_pool;

/// A page, a slab, or a run of them.
struct extent {
  void* base;
  std::size_t bytes;
};

/// Where a pause puts a pool's contents.
enum class pause_to : std::uint32_t {
  host = WEIR_PAUSE_TO_HOST,
  disk = WEIR_PAUSE_TO_DISK,
  discard = WEIR_PAUSE_DISCARD
};

/// Whether a pause's pinned memory stays after the resume, for the next pause.
enum class keep_host_memory : bool { no, yes };

/// A count that rises whenever any pool takes, moves or gives back memory.
inline std::uint64_t held_changes() noexcept { return weir_held_changes(); }

namespace detail {

template <class Handle>
class pool_calls : public Handle {
 public:
  // The tag changes with the struct's size, as pool_properties' does.
  [[gnu::abi_tag("fields16")]] pool_statistics statistics() const {
    return struct_of<pool_statistics>(weir_pool_get_statistics, this->native_handle());
  }

  /// Makes each peak in the statistics its present value.
  void reset_peaks() const { check(weir_pool_reset_peaks(this->native_handle())); }

  /// Gives idle memory back until the pool holds at most `keep_bytes`, and says how much. It can
  /// wait for the GPU.
  std::size_t trim(std::size_t keep_bytes = 0) const {
    return result_of<std::size_t>(weir_pool_trim, this->native_handle(), keep_bytes);
  }

  /// Its statistics, pages and blocks as JSON, which `weir report` reads.
  std::string snapshot() const { return text_of(weir_pool_snapshot, this->native_handle()); }

  void set_max_size(std::size_t bytes) const {
    check_max_size(bytes);
    check(weir_pool_set_max_size(this->native_handle(), bytes));
  }

  weir::backing backing() const {
    return weir::backing{result_of<weir_backing>(weir_pool_get_backing, this->native_handle())};
  }

  void enable_peer_access(int device) const {
    check(weir_pool_enable_peer_access(this->native_handle(), device));
  }

  /// Gives all device memory back until resume(), while the blocks keep their addresses.
  void pause(pause_to to = pause_to::host, keep_host_memory keep = keep_host_memory::no) const {
    pause(to, std::string(), keep);
  }

  /// For pause_to::disk.
  void pause(pause_to to, const std::string& directory,
             keep_host_memory keep = keep_host_memory::no) const {
    check(weir_pool_pause(this->native_handle(), static_cast<std::uint32_t>(to),
                          keep == keep_host_memory::yes ? WEIR_PAUSE_KEEP : 0, directory.c_str()));
  }

  void resume() const { check(weir_pool_resume(this->native_handle())); }

  bool paused() const { return result_of<bool>(weir_pool_is_paused, this->native_handle()); }

  extent get_extent(const void* ptr) const {
    extent found{};
    check(weir_pool_get_extent(this->native_handle(), ptr, &found.base, &found.bytes));
    return found;
  }

  /// Each run of adjacent pages or slabs, by address.
  std::vector<extent> held_ranges() const {
    std::vector<extent> runs;
    for (extent run{};; runs.push_back(run)) {
      const void* from = static_cast<char*>(run.base) + run.bytes;
      check(weir_pool_next_held_range(this->native_handle(), from, &run.base, &run.bytes));
      if (run.bytes == 0) return runs;
    }
  }

  ipc_handle get_ipc_handle(const void* ptr) const {
    return struct_of<ipc_handle>(weir_pool_get_ipc_handle, this->native_handle(), ptr);
  }

  /// Names part of a live block, by default all from `ptr` on, for a `shared_memory` in another
  /// process.
  share_handle share(const void* ptr, std::size_t bytes = unlimited) const {
    return struct_of<share_handle>(weir_pool_share, this->native_handle(), ptr, bytes);
  }

 protected:
  explicit pool_calls(created made) : Handle(made) {}
  explicit pool_calls(weir_resource_ref resource) : Handle(resource) { (void)backing(); }
};

template <class Source>
using stream_ordered_for =
    typename with_list<basic_any_resource, true,
                       properties_of<typename source<Source>::resource>>::type;

}  // namespace detail

/// The stream-ordered pool of device memory.
class device_pool : public detail::pool_calls<any_resource<device_accessible, owning_device>> {
 public:
  device_pool() : device_pool(pool_properties{}) {}
  explicit device_pool(const pool_properties& settings)
      : pool_calls(detail::create(weir_device_pool_create, detail::to_c(settings).get())) {}

  /// For resource_cast. Throws unless the resource is such a pool, or an adaptor over one.
  explicit device_pool(weir_resource_ref resource) : pool_calls(resource) {}
};

/// A pool of pinned host memory. The CPU may touch a block at once.
class pinned_pool : public detail::pool_calls<any_resource<host_accessible, device_accessible>> {
 public:
  pinned_pool() : pinned_pool(pool_properties{}) {}
  explicit pinned_pool(const pool_properties& settings)
      : pool_calls(detail::create(weir_pinned_pool_create, detail::to_c(settings).get())) {}

  /// For resource_cast. Throws unless the resource is such a pool, or an adaptor over one.
  explicit pinned_pool(weir_resource_ref resource) : pool_calls(resource) {}
};

/// A stream-ordered pool over slabs of any resource, which it owns and whose properties it has.
template <class Upstream>
class slab_pool : public detail::pool_calls<detail::stream_ordered_for<Upstream>> {
 public:
  explicit slab_pool(Upstream upstream, const pool_properties& settings = {})
      : slab_pool::pool_calls(detail::create(
            weir_slab_pool_create, any_resource_for<Upstream>(std::move(upstream)).native_handle(),
            detail::to_c(settings).get())) {}
};

/// A pool of the driver's, the kind behind cudaMallocAsync.
class driver_pool : public any_resource<device_accessible, owning_device> {
 public:
  driver_pool() : driver_pool(pool_properties{}) {}
  explicit driver_pool(const pool_properties& settings)
      : driver_pool(detail::create(weir_driver_pool_create, detail::to_c(settings).get())) {}

  /// Over an existing cudaMemPool_t, which must outlive the result.
  static driver_pool borrow(void* pool_handle, int device = current_device) {
    return driver_pool(detail::create(weir_driver_pool_borrow, device, pool_handle));
  }

  static driver_pool import_pool(const shared_pool& shared, int device = current_device) {
    return driver_pool(detail::create(weir_driver_pool_import, device, &shared));
  }

  /// The cudaMemPool_t.
  void* pool_handle() const {
    return detail::result_of<void*>(weir_driver_pool_get_pool_handle, native_handle());
  }

  shared_pool export_pool() const {
    return detail::struct_of<shared_pool>(weir_driver_pool_export, native_handle());
  }

  ipc_handle export_block(const void* ptr) const {
    return detail::struct_of<ipc_handle>(weir_driver_pool_export_block, native_handle(), ptr);
  }

  [[nodiscard]] void* import_block(const ipc_handle& block) const {
    return detail::result_of<void*>(weir_driver_pool_import_block, native_handle(), &block);
  }

 private:
  explicit driver_pool(detail::created made) : basic_any_resource(made) {}
};

}  // namespace weir
