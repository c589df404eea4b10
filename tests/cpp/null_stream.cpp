// A null stream means what it means to the code that wrote it.
#include <weir_kit.h>

#include "null_stream_calls.hpp"

std::vector<weir_stream> streams_seen_per_thread(pretend_device&);

static void each_kind_of_code_gets_its_own_default_stream() {
  pretend_device object;
  CHECK(streams_seen(object) == std::vector(7, legacy_stream));
  CHECK(streams_seen_per_thread(object) == std::vector(7, per_thread_stream));
}

static void an_object_is_told_that_a_null_from_c_is_the_legacy_stream() {
  pretend_device object;
  const weir::device_resource_ref ref = object;
  void* block = nullptr;
  CHECK_OK(weir_allocate(ref.native_handle(), nullptr, 1, 0, &block));
  CHECK(object.book->last_stream == legacy_stream);
  ref.deallocate(block, 1);
}

int main() {
  skip_without_driver();
  kit_init();
  RUN(each_kind_of_code_gets_its_own_default_stream());
  RUN(an_object_is_told_that_a_null_from_c_is_the_legacy_stream());
}
