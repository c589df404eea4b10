// A route sends some streams' or a thread's allocations to a private pool. PyTorch begins one just
// before a capture, and also for use_mem_pool, and does not say which.
//
// A private pool's allocations do not pass through Weir, which must still know of their capture, or
// it could break it with a context fence.
#pragma once

#include <functional>
#include <set>

#include "../counts.hpp"
#include "current_stream.hpp"

namespace weir::torch {

/// Those of one device.
class Routes {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  /// Gives the filter for PyTorch, which owns the route: it ends here exactly when it does there.
  Filter begin(Filter filter, Stream current) {
    const std::lock_guard lock(mutex_);
    // Weir sees every capture on a registered stream.
    if (current.handle && current.life == Stream::lasting &&
        registered_.count(current.handle) == 0 &&
        weir_stream_register(current.handle, 0) == WEIR_OK) {
      registered_.insert(current.handle);
    }
    const std::shared_ptr<Route> route(new Route{std::move(filter), current});
    routes_.push_back(route);
    is_empty_ = false;
    return [route](cudaStream_t stream) { return route->filter(stream); };
  }

  void forget_ended() {
    const std::lock_guard lock(mutex_);
    const auto has_ended = [](const auto& route) { return route.expired(); };
    routes_.erase(std::remove_if(routes_.begin(), routes_.end(), has_ended), routes_.end());
    is_empty_ = routes_.empty();
  }

  bool is_empty() const { return is_empty_; }

  bool may_be_capturing() const {
    const auto may_be = [](const Route& route) {
      return route.has_captured || route.origin.life != Stream::lasting ||
             is_capturing(route.origin.handle);
    };
    return find(may_be) != nullptr;
  }

  /// Whether an allocation on this stream, by this thread, goes to a private pool.
  bool leads_away(cudaStream_t stream, Servers& servers) {
    const auto route = find([&](const Route& it) { return it.filter(stream); });
    if (route && !route->has_captured && is_capturing(stream)) {
      route->has_captured = true;
      if (!is_seen(route->origin.handle)) show_capture(stream, servers);
    }
    return route != nullptr;
  }

 private:
  struct Route {
    const Filter filter;
    /// The stream that was current when it began.
    const Stream origin;
    std::atomic<bool> has_captured{false};
  };

  /// The newest that `is_it`.
  template <class Test>
  std::shared_ptr<Route> find(Test is_it) const {
    if (is_empty_) return nullptr;
    const std::lock_guard lock(mutex_);
    for (auto known = routes_.rbegin(); known != routes_.rend(); ++known) {
      if (auto route = known->lock(); route && is_it(*route)) return route;
    }
    return nullptr;
  }

  bool is_seen(cudaStream_t stream) const {
    const std::lock_guard lock(mutex_);
    return registered_.count(stream) != 0 && is_capturing(stream);
  }

  /// Any call in a capture makes it known.
  static void show_capture(cudaStream_t stream, Servers& servers) {
    const Block smallest(servers.current(), 1, kAlignment, {stream, Stream::lasting});
  }

  std::atomic<bool> is_empty_{true};
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<Route>> routes_;
  std::set<cudaStream_t> registered_;
};

}  // namespace weir::torch
