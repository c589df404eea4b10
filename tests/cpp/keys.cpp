// Handles as keys, in comparisons and in streams.
#include <set>
#include <sstream>
#include <unordered_set>

#include "support.hpp"

namespace {

using any_ref = weir::resource_ref<>;

static_assert(
    std::is_same_v<weir::async_resource_ref<weir::device_accessible>, weir::device_resource_ref>);

template <class Set>
void equal_resources_are_one_key() {
  const weir::device_pool pool, other_pool;
  const weir::statistics_adaptor counted(pool);
  const weir::device_resource device;
  const weir::host_resource host;
  const weir::driver_pool driver;
  const weir::buffer_resource br(pool);
  pretend_device object, other_object;
  const Set keys{any_ref(pool), any_ref(other_pool), any_ref(counted), any_ref(device),
                 any_ref(host), any_ref(driver),     any_ref(object),  any_ref(other_object)};
  CHECK_EQUAL(keys.size(), 8);

  weir::set_current_resource(pool);
  const auto found_as = [&](any_ref asked, any_ref stored) {
    return keys.count(asked) == 1 && *keys.find(asked) == stored;
  };
  CHECK(found_as(nullptr, pool));
  CHECK(found_as(counted.get_upstream_resource(), pool));
  CHECK(found_as(weir::device_resource(), device));
  CHECK(found_as(weir::host_resource(), host) && found_as(br.host_mr(), host));
  CHECK(found_as(weir::unowned(object), object) && found_as(&other_object, other_object));
  CHECK_EQUAL(keys.count(br.device_mr()) + keys.count(weir::managed_resource()), 0);
  weir::reset_current_resource();
}

void an_empty_handle_is_a_key_before_all_others() {
  using owner = weir::any_resource<>;
  const std::set<owner> sorted{weir::host_resource(), owner(), owner()};
  const std::unordered_set<owner> hashed(sorted.begin(), sorted.end());
  CHECK(sorted.size() == 2 && !*sorted.begin() && hashed.size() == 2);
  const owner &low = *sorted.begin(), &high = *sorted.rbegin();
  CHECK(high > low && low <= low && high >= low && !(high <= low));
}

void different_pools_have_different_hashes() {
  const std::hash<any_ref> hash;
  const weir::device_pool first, second;
  CHECK(hash(first) != hash(second));
}

struct comparable : pretend_device {
  bool operator==(const comparable& other) const { return book == other.book; }
};

void a_users_own_equality_decides_for_objects_and_hashed_keys() {
  comparable original, copy = original, stranger;
  const any_ref ref = &original;
  CHECK(*ref == copy && copy == *ref && *ref != stranger && stranger != *ref);
  CHECK_EQUAL((std::unordered_set<any_ref>{ref, &copy, &stranger}.size()), 2);
}

void a_ref_prints_as_the_pointer_that_it_was_made_from() {
  pretend_device object;
  std::ostringstream as_ref, as_pointer;
  as_ref << any_ref(&object);
  as_pointer << &object;
  CHECK(as_ref.str() == as_pointer.str());
}

}  // namespace

int main() {
  skip_without_driver();
  RUN(equal_resources_are_one_key<std::set<any_ref>>());
  RUN(equal_resources_are_one_key<std::unordered_set<any_ref>>());
  RUN(an_empty_handle_is_a_key_before_all_others());
  RUN(different_pools_have_different_hashes());
  RUN(a_users_own_equality_decides_for_objects_and_hashed_keys());
  RUN(a_ref_prints_as_the_pointer_that_it_was_made_from());
}
