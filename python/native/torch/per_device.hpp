#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

namespace weir::torch {

/// One `T` for each device, made at first use and never destroyed.
template <class T>
class PerDevice {
 public:
  template <class... Arguments>
  T& at(int device, Arguments&&... arguments) {
    if (T* made = slots_.at(device).load(std::memory_order_acquire)) return *made;
    const std::lock_guard lock(mutex_);
    if (!slots_[device]) slots_[device] = new T(device, std::forward<Arguments>(arguments)...);
    count_ = std::max<int>(count_, device + 1);
    return *slots_[device];
  }

  /// The first of those made that `is_it`.
  template <class Test>
  T* find(Test is_it) const {
    for (int device = 0; device < count_; ++device) {
      T* made = slots_[device].load(std::memory_order_acquire);
      if (made && is_it(*made)) return made;
    }
    return nullptr;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    find([&](T& made) { return visit(made), false; });
  }

 private:
  std::mutex mutex_;
  // PyTorch's device index is a signed byte.
  std::array<std::atomic<T*>, 128> slots_{};
  std::atomic<int> count_{0};
};

}  // namespace weir::torch
