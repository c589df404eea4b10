// What all adaptors share.
#pragma once

#include <utility>
#include <weir/owning_ref.hpp>

namespace weir::detail {

/// An owning handle with the ordering and the properties of its upstream.
template <class Upstream, class Handle = any_resource_for<Upstream>>
class adaptor : public Handle {
 public:
  /// Valid as long as the adaptor. From a temporary, it owns the upstream.
  handle_for<basic_resource_ref, Upstream> get_upstream_resource() const {
    return handle_for<basic_resource_ref, Upstream>(
        result_of<weir_resource_ref>(weir_resource_get_upstream, this->native_handle()));
  }
  template <class = void>
  owning_ref<handle_for<basic_resource_ref, Upstream>> get_upstream_resource() && {
    return get_upstream_resource();
  }

 protected:
  explicit adaptor(created made) : Handle(made) {}

  template <class Create, class... Arguments>
  adaptor(Create function, Upstream& upstream, Arguments... arguments)
      : Handle(create(function, any_resource_for<Upstream>(std::move(upstream)).native_handle(),
                      arguments...)) {}
};

template <class Second, class FirstList>
struct common_list;
template <class Second, class... Properties>
struct common_list<Second, property_list<Properties...>> {
  using type = those_of<Second, Properties...>;
};

/// The handle that says what is true of both sources. Two may disagree on a value, so an adaptor
/// over both is checked against it when it is made.
template <class First, class Second, class A = any_resource_for<First>,
          class B = any_resource_for<Second>>
using common_handle =
    typename with_list<basic_any_resource, is_stream_ordered_v<A> && is_stream_ordered_v<B>,
                       typename common_list<B, typename A::properties>::type>::type;

template <class First, class Second>
class adaptor_of_two : public common_handle<First, Second> {
  using Handle = common_handle<First, Second>;

 protected:
  template <class Create, class... Arguments>
  adaptor_of_two(Create function, First& first, Second& second, Arguments... arguments)
      : Handle(create(function, any_resource_for<First>(std::move(first)).native_handle(),
                      any_resource_for<Second>(std::move(second)).native_handle(), arguments...)) {
    require_values(typename Handle::properties{});
  }

 private:
  template <class... Properties>
  void require_values(property_list<Properties...>) const {
    ((void)get_property(*this, Properties{}), ...);
  }
};

}  // namespace weir::detail
