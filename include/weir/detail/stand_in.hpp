// Objects at fixed addresses that stand in for refs.
//
// RMM's and CCCL's refs, and raw pointers, point at an object and may be stored for longer than the
// variable that they were made from. A stand-in gives them an object that lives for ever. It holds
// only the words of a ref, so it stays right when another resource comes to have the same address,
// and there is at most one for each address that a resource has had.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <weir/any_resource.hpp>

namespace weir::detail {

/// The one `Object` made from `arguments` for these bytes of `key`, which has no padding.
template <class Object, class Key, class... Arguments>
Object& intern(const Key& key, const Arguments&... arguments) {
  using Bytes = std::array<unsigned char, sizeof(Key)>;
  struct registry {
    std::mutex mutex;
    std::map<Bytes, Object*> objects;
  };
  static auto* const all = new registry;
  Bytes bytes;
  std::memcpy(bytes.data(), static_cast<const void*>(std::addressof(key)), sizeof key);
  const std::lock_guard<std::mutex> lock(all->mutex);
  Object*& object = all->objects[bytes];
  if (!object) object = new Object(arguments...);
  return *object;
}

/// A resource, and what a null stream means in calls that reach it through another library.
struct stand_in_key {
  weir_resource_ref resource;
  weir_stream null_stream;
};

/// The state of a stand-in. The interned one borrows. CCCL owns a resource by copying it, so every
/// copy owns, unless the resource is a user's object that cannot be owned.
class stand_in : private stream_ordered_calls {
 public:
  explicit stand_in(stand_in_key key) noexcept : null_stream_(key.null_stream) {
    raw_ = key.resource;
  }

  stand_in(any_synchronous_resource<> owned, stream_ref null_stream) noexcept
      : stand_in(stand_in_key{owned.native_handle(), null_stream.get()}) {
    owner_ = std::move(owned);
  }

  WEIR_DETAIL_SPECIAL_MEMBER stand_in(const stand_in& other)
      : stream_ordered_calls(other), null_stream_(other.null_stream_), owner_(other.owner_) {
    own_if_possible();
  }

  stand_in(stand_in&&) noexcept = default;
  stand_in& operator=(stand_in&&) noexcept = default;
  WEIR_DETAIL_SPECIAL_MEMBER stand_in& operator=(const stand_in& other) {
    return *this = stand_in(other);
  }

  const stream_ordered_calls& calls() const noexcept { return *this; }

  /// From a cuda::stream_ref or an rmm::cuda_stream_view.
  template <class Stream>
  stream_ref resolve(const Stream& stream) const noexcept {
    weir_stream handle;
    if constexpr (has_stream_getter<Stream>) {
      handle = stream.get();
    } else {
      handle = stream;
    }
    return handle ? handle : null_stream_;
  }

 private:
  void own_if_possible() {
    if (owner_ || (is_users_object(raw_) && !raw_.vtable->retain)) return;
    owner_ = any_synchronous_resource<>(create(weir_resource_ref_promote, raw_));
    raw_ = owner_.native_handle();
  }

  weir_stream null_stream_;
  any_synchronous_resource<> owner_;
};

/// The base of every stand-in, by which one is known after another library has erased its type.
class holds_stand_in {
 public:
  friend const stream_ordered_calls& calls_of(const holds_stand_in& holder) noexcept {
    return holder.state_.calls();
  }

 protected:
  explicit holds_stand_in(stand_in state) noexcept : state_(std::move(state)) {}

  stand_in state_;
};

template <class Object>
Object& stand_in_for(weir_resource_ref resource, stream_ref null_stream) {
  const stand_in_key key{resource, null_stream.get()};
  return intern<Object>(key, key);
}

}  // namespace weir::detail
