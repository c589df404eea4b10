/* A borrowed current resource is another library's if that was set later. */
#include "resources.h"

typedef struct {
  weir_resource_ref current;
  weir_status status;
  int destroyed;
} library;

static weir_status get(void* data, int device, weir_resource_ref* out) {
  CHECK_EQUAL(device, 0);
  *out = ((library*)data)->current;
  return ((library*)data)->status;
}

static void destroy(void* data) { ++((library*)data)->destroyed; }

static bool borrows(weir_any_resource* expected) {
  weir_resource_ref borrowed;
  CHECK_OK(weir_current_resource_borrow(&borrowed));
  return weir_resource_equal(borrowed, weir_any_resource_ref(expected));
}

static weir_any_resource *a, *b, *ours;

static void the_last_of_three_to_be_set_leads(void) {
  library first = {{NULL, NULL}, WEIR_OK, 0}, second = first;
  CHECK_OK(weir_current_resource_follow(0, get, &first, destroy));
  CHECK_OK(weir_current_resource_follow(0, get, &second, destroy));
  CHECK(borrows(ours));
  second.current = weir_any_resource_ref(b);
  CHECK(borrows(b));
  first.current = weir_any_resource_ref(a);
  CHECK(borrows(a) && borrows(a));
  second.current = weir_any_resource_ref(a);
  CHECK_OK(weir_current_resource_set(0, weir_any_resource_ref(ours)));
  CHECK(borrows(ours));
  second.current = weir_any_resource_ref(b);
  CHECK(borrows(b));
  CHECK_OK(weir_current_resource_unfollow(0, &second));
  CHECK(borrows(ours) && second.destroyed == 1 && first.destroyed == 0);
  CHECK_OK(weir_current_resource_unfollow(0, &first));
}

static void a_failed_or_unfit_answer_is_an_error(void) {
  library other = {{NULL, NULL}, WEIR_ERROR_IO, 0};
  weir_any_resource* host = NULL;
  weir_resource_ref borrowed;
  CHECK_EQUAL(weir_current_resource_follow(0, get, &other, destroy), WEIR_ERROR_IO);
  CHECK(borrows(ours) && other.destroyed == 0);

  other.status = WEIR_OK;
  CHECK_OK(weir_current_resource_follow(0, get, &other, destroy));
  CHECK_OK(weir_host_resource_create(&host));
  other.current = weir_any_resource_ref(host);
  CHECK_EQUAL(weir_current_resource_borrow(&borrowed), WEIR_ERROR_MISSING_PROPERTY);
  CHECK_MESSAGE_HAS("device_accessible");
  CHECK_OK(weir_current_resource_unfollow(0, &other));
  weir_any_resource_release(host);
}

int main(void) {
  skip_without_driver();
  CHECK_OK(make_device_pool(&a));
  CHECK_OK(make_device_pool(&b));
  CHECK_OK(make_device_pool(&ours));
  CHECK_OK(weir_current_resource_set(0, weir_any_resource_ref(ours)));
  RUN(the_last_of_three_to_be_set_leads());
  RUN(a_failed_or_unfit_answer_is_an_error());
  weir_any_resource_release(a);
  weir_any_resource_release(b);
  weir_any_resource_release(ours);
  return 0;
}
