// The resources that serve one device's tensors. Each is kept while it is current or has blocks
// out. No lock is held around a call to Weir or a resource's release, since either may call into
// Python.
#pragma once

#include <dlfcn.h>
#include <weir/weir.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "ranges.hpp"

namespace weir::torch {

struct Failure : std::runtime_error {
  explicit Failure(weir_status status)
      : runtime_error(std::string("Weir: ") + weir_last_error_message()), status(status) {}

  bool is_out_of_memory() const { return status == WEIR_ERROR_OUT_OF_MEMORY; }

  weir_status status;
};

inline void check(weir_status status) {
  if (status != WEIR_OK) throw Failure(status);
}

/// Once Weir has loaded the driver.
template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name));
}

/// An owned resource.
class Server {
 public:
  /// `make` is a call that ends in a place for the owner.
  template <class Make, class... Arguments>
  explicit Server(Make make, Arguments... arguments) {
    weir_any_resource* made = nullptr;
    check(make(arguments..., &made));
    owner_.reset(made);
    ref_ = weir_any_resource_ref(made);
  }

  weir_resource_ref ref() const { return ref_; }

  bool is(const Server& other) const {
    return ref_.object == other.ref_.object && ref_.vtable == other.ref_.vtable;
  }

  /// Nothing unless it is a pool or lies over one.
  std::optional<weir_pool_statistics> statistics() const {
    weir_pool_statistics found{};
    found.struct_size = sizeof found;
    if (weir_pool_get_statistics(ref_, &found) != WEIR_OK) return std::nullopt;
    return found;
  }

  void trim() const {
    weir_backing backing;
    if (weir_pool_get_backing(ref_, &backing) == WEIR_OK) check(weir_pool_trim(ref_, 0, nullptr));
  }

  void list_held(std::vector<Range>& ranges) const {
    void* base = nullptr;
    for (std::size_t bytes = 0;; ranges.push_back(Range::of(base, bytes))) {
      const void* from = static_cast<char*>(base) + bytes;
      if (weir_pool_next_held_range(ref_, from, &base, &bytes) != WEIR_OK || bytes == 0) return;
    }
  }

 private:
  std::unique_ptr<weir_any_resource, decltype(&weir_any_resource_release)> owner_{
      nullptr, weir_any_resource_release};
  weir_resource_ref ref_;
};

using Held = std::shared_ptr<const Server>;

/// It is never destroyed, since PyTorch frees tensors from static destructors.
class Servers {
 public:
  /// For pinned memory, which has no current resource.
  static constexpr int kHost = -1;

  using Prepare = weir_status (*)(int device, weir_any_resource**);

  explicit Servers(int device, Prepare prepare = weir_current_resource_prepare)
      : device_(device), prepare_(prepare) {}

  /// The one for a new block. A device with no resource set gets a pool, as the host does.
  Held current() {
    std::unique_lock lock(mutex_);
    if (current_) return current_;
    lock.unlock();
    if (device_ != kHost) {
      std::call_once(following_, [&] {
        check(weir_current_resource_follow(device_, notice_replacement, this, nullptr));
      });
    }
    const std::uint64_t notices = notices_;
    const Held server = device_ == kHost ? enlist(Server(weir_pinned_pool_create, nullptr))
                                         : enlist(Server(prepare_, device_));
    lock.lock();
    if (!current_ && notices == notices_) current_ = server;
    return device_ == kHost && current_ ? current_ : server;
  }

  /// For the host.
  void replace(weir_resource_ref resource) {
    Held server = enlist(Server(weir_resource_ref_promote, resource));
    const std::lock_guard lock(mutex_);
    std::swap(current_, server);
  }

  std::vector<Held> all() const {
    std::vector<Held> living;
    const std::lock_guard lock(mutex_);
    for (const auto& known : known_) {
      if (Held server = known.lock()) living.push_back(std::move(server));
    }
    return living;
  }

  /// It rises whenever `held()` may have changed.
  std::uint64_t version() const { return weir_held_changes() + comings_and_goings_; }

  Ranges held() const {
    std::vector<Range> ranges;
    for (const Held& server : all()) server->list_held(ranges);
    return Ranges(std::move(ranges));
  }

  /// It starts no device that has not been used.
  void trim() {
    if (device_ != kHost && comings_and_goings_ > 0)
      Server(weir_current_resource_get, device_).trim();
    for (const Held& server : all()) server->trim();
  }

  /// Covers the resources to come, too.
  void open_to(int peer) {
    {
      const std::lock_guard lock(mutex_);
      peers_.push_back(peer);
    }
    for (const Held& server : all()) open(*server, peer);
  }

  /// Bounds the current pool to a share of the card.
  void set_fraction(double fraction) {
    check(weir_pool_set_max_size(current()->ref(), limit_for(fraction)));
    fraction_ = fraction;
  }

  double fraction() {
    const auto pool = current()->statistics();
    if (!pool) return 1;
    if (pool->max_size == limit_for(fraction_)) return fraction_;
    return std::min(static_cast<double>(pool->max_size) / limit_for(1), 1.0);
  }

 private:
  /// A pool's limit cannot be 0.
  std::size_t limit_for(double fraction) const {
    std::size_t free = 0, total = 0;
    check(weir_device_get_memory(device_, &free, &total));
    return std::max<std::size_t>(fraction * total, 1);
  }

  /// PyTorch opens plain device memory by itself.
  static void open(const Server& server, int peer) {
    const weir_status status = weir_pool_enable_peer_access(server.ref(), peer);
    if (status != WEIR_ERROR_UNSUPPORTED && status != WEIR_ERROR_INVALID_ARGUMENT) check(status);
    void* driver_pool = nullptr;
    if (weir_driver_pool_get_pool_handle(server.ref(), &driver_pool) != WEIR_OK) return;
    // A CUmemAccessDesc: this device may read and write.
    const int access[] = {1, peer, 3};
    driver_function<int(void*, const int*, std::size_t)>("cuMemPoolSetAccess")(driver_pool, access,
                                                                               1);
  }

  /// Weir asks a followed library for its resource after every change of its own. This one has
  /// none.
  static weir_status notice_replacement(void* servers, int device, weir_resource_ref*) noexcept {
    auto& self = *static_cast<Servers*>(servers);
    std::optional<Server> now;
    try {
      now.emplace(weir_current_resource_get, device);
    } catch (const Failure&) {
      // The next allocation reports it.
    }
    Held replaced;
    const std::lock_guard lock(self.mutex_);
    ++self.notices_;
    if (self.current_ && !(now && now->is(*self.current_))) std::swap(self.current_, replaced);
    return WEIR_OK;
  }

  Held enlist(Server fresh) {
    for (const Held& known : all()) {
      if (known->is(fresh)) return known;
    }
    const Held server(new Server(std::move(fresh)), [this](const Server* ended) {
      ++comings_and_goings_;
      delete ended;
    });
    std::unique_lock lock(mutex_);
    const auto has_ended = [](const auto& known) { return known.expired(); };
    known_.erase(std::remove_if(known_.begin(), known_.end(), has_ended), known_.end());
    known_.push_back(server);
    ++comings_and_goings_;
    const std::vector<int> peers = peers_;
    lock.unlock();
    for (const int peer : peers) open(*server, peer);
    return server;
  }

  const int device_;
  const Prepare prepare_;
  std::once_flag following_;
  std::atomic<std::uint64_t> notices_{0}, comings_and_goings_{0};
  std::atomic<double> fraction_{1};

  mutable std::mutex mutex_;
  Held current_;
  std::vector<std::weak_ptr<const Server>> known_;
  std::vector<int> peers_;
};

}  // namespace weir::torch
