/* A resource written in C: borrowed, owned and promoted. */
#include "check.h"

typedef struct counter {
  int live_blocks;
  int owners;
} counter;

static weir_status counter_allocate(void* object, size_t bytes, size_t alignment, void** out) {
  if (bytes > MIB) {
    weir_set_last_error_message("the counter serves at most 1 MiB");
    return WEIR_ERROR_OUT_OF_MEMORY;
  }
  CHECK_EQUAL(posix_memalign(out, alignment < sizeof(void*) ? sizeof(void*) : alignment, bytes), 0);
  ++((counter*)object)->live_blocks;
  return WEIR_OK;
}

static weir_status counter_deallocate(void* object, void* block, size_t bytes, size_t alignment) {
  (void)bytes;
  (void)alignment;
  free(block);
  --((counter*)object)->live_blocks;
  return WEIR_OK;
}

static weir_status counter_retain(void* object, void** owned) {
  ++((counter*)object)->owners;
  *owned = object;
  return WEIR_OK;
}

static void counter_release(void* object) { --((counter*)object)->owners; }

static const weir_resource_vtable borrow_only = {.struct_size = sizeof(weir_resource_vtable),
                                                 .allocate_sync = counter_allocate,
                                                 .deallocate_sync = counter_deallocate};

static const weir_resource_vtable ownable = {.struct_size = sizeof(weir_resource_vtable),
                                             .allocate_sync = counter_allocate,
                                             .deallocate_sync = counter_deallocate,
                                             .retain = counter_retain,
                                             .release = counter_release};

static void an_object_on_the_stack_can_be_borrowed_but_not_promoted(void) {
  counter first = {0, 0};
  counter second = {0, 0};
  const weir_resource_ref ref = {&first, &borrow_only};
  const weir_resource_ref other = {&second, &borrow_only};
  weir_any_resource* owner = NULL;
  void* block = NULL;
  CHECK_OK(weir_allocate_sync(ref, 100, 0, &block));
  CHECK_EQUAL(first.live_blocks, 1);
  CHECK_OK(weir_deallocate_sync(ref, block, 100, 0));
  CHECK_EQUAL(first.live_blocks, 0);
  CHECK(weir_resource_equal(ref, ref));
  CHECK(!weir_resource_equal(ref, other));
  CHECK_EQUAL(weir_resource_ref_promote(ref, &owner), WEIR_ERROR_UNSUPPORTED);
}

static void a_callbacks_status_and_message_reach_the_caller(void) {
  counter object = {0, 0};
  const weir_resource_ref ref = {&object, &borrow_only};
  void* block = NULL;
  CHECK_EQUAL(weir_allocate_sync(ref, 2 * MIB, 0, &block), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_MESSAGE_HAS("the counter serves at most 1 MiB");
}

static void an_owned_object_is_released_once_after_its_last_owner(void) {
  counter object = {0, 1};
  weir_any_resource* owner = NULL;
  weir_any_resource* clone = NULL;
  CHECK_OK(weir_user_resource_create(&object, &ownable, &owner));
  CHECK_OK(weir_any_resource_clone(owner, &clone));
  weir_any_resource_release(owner);
  CHECK_EQUAL(object.owners, 1);
  weir_any_resource_release(clone);
  CHECK_EQUAL(object.owners, 0);
}

static void an_adaptor_owns_a_synchronous_resource_and_makes_it_stream_ordered(void) {
  counter object = {0, 0};
  const weir_resource_ref ref = {&object, &ownable};
  weir_any_resource* adaptor = NULL;
  void* block = NULL;
  CHECK(!weir_resource_has_property(ref, WEIR_PROPERTY_STREAM_ORDERED));
  CHECK_EQUAL(weir_allocate(ref, NULL, 100, 0, &block), WEIR_ERROR_MISSING_PROPERTY);

  CHECK_OK(weir_stream_ordered_adaptor_create(ref, &adaptor));
  CHECK_EQUAL(object.owners, 1);
  CHECK_OK(weir_allocate(weir_any_resource_ref(adaptor), NULL, 100, 0, &block));
  CHECK_EQUAL(object.live_blocks, 1);
  CHECK_OK(weir_deallocate(weir_any_resource_ref(adaptor), NULL, block, 100, 0));
  weir_any_resource_release(adaptor);
  CHECK_EQUAL(object.live_blocks, 0);
  CHECK_EQUAL(object.owners, 0);
}

int main(void) {
  RUN(an_object_on_the_stack_can_be_borrowed_but_not_promoted());
  RUN(a_callbacks_status_and_message_reach_the_caller());
  RUN(an_owned_object_is_released_once_after_its_last_owner());
  RUN(an_adaptor_owns_a_synchronous_resource_and_makes_it_stream_ordered());
  return 0;
}
