// Adaptors that change how a resource serves requests. weir.h describes each under the same name.
//
// An upstream is whatever an any_resource can be made from. Each adaptor owns it, and has its
// ordering and properties at compile time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <weir/detail/adaptor.hpp>
#include <weir/pool.hpp>

namespace weir {

/// Refuses a request that would take the live bytes past a limit.
template <class Upstream>
class limit_adaptor : public detail::adaptor<Upstream> {
 public:
  limit_adaptor(Upstream upstream, std::size_t limit, std::size_t granularity = default_alignment)
      : limit_adaptor::adaptor(weir_limit_adaptor_create, upstream, limit, granularity) {}

  std::size_t limit() const {
    return detail::result_of<std::size_t>(weir_limit_adaptor_get_limit, this->native_handle());
  }

  void set_limit(std::size_t limit) const {
    check(weir_limit_adaptor_set_limit(this->native_handle(), limit));
  }

  std::size_t live_bytes() const {
    return detail::result_of<std::size_t>(weir_limit_adaptor_get_live_bytes, this->native_handle());
  }
};

/// Called with a request's bytes and the number of its attempt, from 1. True means try again.
using failure_callback = std::function<bool(std::size_t bytes, std::size_t attempt)>;

/// Calls back when its upstream is out of memory. An exception from the callback fails the request.
template <class Upstream>
class failure_callback_adaptor : public detail::adaptor<Upstream> {
 public:
  failure_callback_adaptor(Upstream upstream, std::size_t max_retries, failure_callback callback)
      : failure_callback_adaptor::adaptor(make(std::move(upstream), max_retries, callback)) {}

 private:
  static detail::created make(const any_resource_for<Upstream>& upstream, std::size_t max_retries,
                              failure_callback& callback) {
    if (!callback) throw invalid_argument("the failure callback is empty");
    auto kept = std::make_unique<failure_callback>(std::move(callback));
    const auto made =
        detail::create(weir_failure_callback_adaptor_create, upstream.native_handle(), max_retries,
                       call, kept.get(), detail::delete_as<failure_callback>);
    kept.release();
    return made;
  }

  static weir_status call(void* callback, std::size_t bytes, std::size_t attempt,
                          std::int32_t* retry) noexcept {
    return detail::contain(
        [&] { *retry = (*static_cast<failure_callback*>(callback))(bytes, attempt); });
  }
};

/// Raises the alignment of each request of at least `threshold` bytes.
template <class Upstream>
class alignment_adaptor : public detail::adaptor<Upstream> {
 public:
  alignment_adaptor(Upstream upstream, std::size_t alignment, std::size_t threshold = 0)
      : alignment_adaptor::adaptor(weir_alignment_adaptor_create, upstream, alignment, threshold) {}
};

/// Prefetches each new block of managed memory to the device.
template <class Upstream>
class prefetch_adaptor : public detail::adaptor<Upstream> {
 public:
  explicit prefetch_adaptor(Upstream upstream)
      : prefetch_adaptor::adaptor(weir_prefetch_adaptor_create, upstream) {}
};

/// Holds a lock around a resource that is not thread-safe.
template <class Upstream>
class lock_adaptor : public detail::adaptor<Upstream> {
 public:
  explicit lock_adaptor(Upstream upstream)
      : lock_adaptor::adaptor(weir_lock_adaptor_create, upstream) {}
};

/// Gives a synchronous resource the stream-ordered calls. Its free waits for the stream.
template <class Upstream>
class stream_ordered_adaptor
    : public detail::adaptor<Upstream, detail::stream_ordered_for<Upstream>> {
 public:
  explicit stream_ordered_adaptor(Upstream upstream)
      : stream_ordered_adaptor::adaptor(weir_stream_ordered_adaptor_create, upstream) {}
};

/// Gives a resource one more property of the user's, with its value if it has one.
template <class Upstream, class Property>
class property_adaptor
    : public detail::adaptor<
          Upstream, typename detail::with_list<
                        basic_any_resource, is_stream_ordered_v<any_resource_for<Upstream>>,
                        detail::join_t<typename any_resource_for<Upstream>::properties,
                                       property_list<Property>>>::type> {
  using Value = detail::property_value_t<Property>;

 public:
  property_adaptor(Upstream upstream, Property)
      : property_adaptor::adaptor(weir_property_adaptor_create, upstream,
                                  detail::property_name<Property>::get(), nullptr, 0) {
    static_assert(std::is_void_v<Value>, "this property needs a value");
  }

  template <class Same = Property>
  property_adaptor(Upstream upstream, Property, const typename Same::value_type& value)
      : property_adaptor::adaptor(weir_property_adaptor_create, upstream,
                                  detail::property_name<Property>::get(), &value, sizeof value) {}
};

template <class Upstream, class Property, class Value>
property_adaptor(Upstream, Property, Value) -> property_adaptor<Upstream, Property>;

/// Asks `secondary` when `primary` is out of memory. It has the properties that both have.
template <class Primary, class Secondary>
class fallback_adaptor : public detail::adaptor_of_two<Primary, Secondary> {
 public:
  fallback_adaptor(Primary primary, Secondary secondary)
      : fallback_adaptor::adaptor_of_two(weir_fallback_adaptor_create, primary, secondary) {}
};

/// Sends requests of up to `max_small_bytes` to one resource, and the rest to another.
template <class Small, class Large>
class routing_adaptor : public detail::adaptor_of_two<Small, Large> {
 public:
  routing_adaptor(Small small_blocks, Large large_blocks, std::size_t max_small_bytes)
      : routing_adaptor::adaptor_of_two(weir_routing_adaptor_create, small_blocks, large_blocks,
                                        max_small_bytes) {}
};

}  // namespace weir
