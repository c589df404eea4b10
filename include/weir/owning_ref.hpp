// A ref from an owner that may be a temporary.
#pragma once

#include <utility>
#include <weir/any_resource.hpp>

namespace weir {

/// A `Ref` that also keeps its resource alive, unless that is a borrowed object of a user's. Keep
/// it with `auto`: a plain ref made from it only borrows, as one made from any owner does.
template <class Ref>
class owning_ref : public Ref {
 public:
  owning_ref() : owning_ref(nullptr) {}

  template <class Source, detail::other_than<Source, owning_ref> = 0,
            std::enable_if_t<std::is_convertible_v<Source, Ref>, int> = 0>
  owning_ref(Source&& source) : Ref(std::forward<Source>(source)) {
    if (!*this || detail::is_users_object(this->raw_)) return;
    owner_ = any_synchronous_resource<>(detail::create(weir_resource_ref_promote, this->raw_));
  }

  /// Whether it keeps the resource alive.
  bool owns() const noexcept { return static_cast<bool>(owner_); }

 private:
  any_synchronous_resource<> owner_;
};

namespace detail {

template <class Ref>
inline constexpr bool is_ref<owning_ref<Ref>> = true;

template <class Handle>
bool keeps_alive(const Handle&) noexcept {
  return !is_ref<Handle>;
}
template <class Ref>
bool keeps_alive(const owning_ref<Ref>& ref) noexcept {
  return ref.owns();
}

}  // namespace detail
}  // namespace weir

template <class Ref>
struct std::hash<weir::owning_ref<Ref>> : std::hash<Ref> {};
