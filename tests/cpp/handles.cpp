// Refs and owning handles over users' types.
#include <memory_resource>
#include <thread>
#include <vector>

#include "support.hpp"

namespace foreign {
struct async_suffix {
  ledger book;
  void* allocate_async(std::size_t bytes, std::size_t, weir_stream stream) {
    return book.take(bytes, stream);
  }
  void deallocate_async(void* ptr, std::size_t bytes, std::size_t, weir_stream stream) {
    book.give(ptr, bytes, stream);
  }
};

struct no_alignment {
  ledger book;
  void* allocate(std::size_t bytes, weir_stream stream) { return book.take(bytes, stream); }
  void deallocate(void* ptr, std::size_t bytes, weir_stream stream) {
    book.give(ptr, bytes, stream);
  }
};
}  // namespace foreign

namespace acme {
struct huge_pages {};
struct numa_node {
  using value_type = int;
  static constexpr const char* name = "acme.numa_node";
};
// Attached from outside a type that knows nothing of them.
void get_property(const foreign::async_suffix&, huge_pages) {}
int get_property(const foreign::async_suffix&, numa_node) { return 3; }
}  // namespace acme

namespace {

using weir::device_accessible;
using weir::host_accessible;
using device_ref = weir::resource_ref<device_accessible>;
using host_ref = weir::resource_ref<host_accessible>;

static_assert(sizeof(device_ref) == 2 * sizeof(void*) && std::is_trivially_copyable_v<device_ref>);
static_assert(std::is_nothrow_copy_constructible_v<weir::device_pool>);
static_assert(std::is_convertible_v<weir::pinned_pool&, host_ref>);
static_assert(std::is_convertible_v<weir::pinned_pool&, device_ref>);
static_assert(std::is_convertible_v<device_ref, weir::synchronous_resource_ref<>>);
static_assert(!std::is_convertible_v<weir::host_resource&, device_ref>);
static_assert(!std::is_convertible_v<weir::host_resource*, device_ref>);
static_assert(!std::is_convertible_v<weir::device_pool&, host_ref>);
static_assert(!std::is_convertible_v<weir::resource_ref<>, device_ref>);
static_assert(
    !std::is_convertible_v<weir::synchronous_resource_ref<device_accessible>, device_ref>);
static_assert(!std::is_convertible_v<synchronous_host&, host_ref>);
static_assert(!std::is_convertible_v<pretend_device, device_ref>);
static_assert(!std::is_convertible_v<int*, device_ref> &&
              !std::is_convertible_v<void*, device_ref>);
static_assert(!std::is_convertible_v<weir_resource_ref, device_ref>);
static_assert(!weir::is_stream_ordered_v<weir::synchronous_resource_ref<host_accessible>>);
static_assert(weir::is_resource_v<std::pmr::memory_resource> && !weir::is_resource_v<std::string>);

void a_ref_sends_every_spelling_to_the_original_object() {
  pretend_device object;
  const device_ref ref = object;
  const weir_stream stream = stream_handle(0x1000);
  ref.deallocate(stream, ref.allocate(stream, 10), 10);
  ref.deallocate(stream, ref.allocate(stream, 11, 64), 11, 64);
  ref->deallocate(ref->allocate(12, stream), 12, stream);
  ref.deallocate_async(ref.allocate_async(13, 64, stream), 13, 64, stream);
  ref.deallocate_async(ref.allocate_async(14, stream), 14, stream);
  CHECK(object.book->last_stream == stream);
  ref->deallocate(ref->allocate(15), 15);
  CHECK(object.book->last_stream == legacy_stream);
  ref.deallocate_sync(ref.allocate_sync(16), 16);
  ref.deallocate(ref.allocate(17, 64), 17, 64);
  CHECK_EQUAL(object.book->allocations, 8);
  CHECK(object.book->live.empty());
}

template <class Resource>
void a_type_in_an_older_spelling_is_stream_ordered() {
  Resource object;
  const weir::resource_ref<> ref = &object;
  void* block = ref.allocate(stream_handle(0x1000), 100);
  CHECK(object.book.last_stream == stream_handle(0x1000));
  ref.deallocate(stream_handle(0x2000), block, 100);
  CHECK(object.book.last_stream == stream_handle(0x2000) && object.book.live.empty());
}

void a_standard_memory_resource_is_a_synchronous_resource() {
  const weir::synchronous_resource_ref<> ref = std::pmr::new_delete_resource();
  void* block = ref.allocate_sync(100, 1024);
  CHECK(is_aligned(block, 1024));
  ref.deallocate_sync(block, 100, 1024);
}

void users_properties_survive_narrowing_and_the_c_abi() {
  foreign::async_suffix object;
  const weir::resource_ref<acme::huge_pages, acme::numa_node> full = object;
  CHECK_EQUAL(get_property(full, acme::numa_node{}), 3);

  const weir::synchronous_resource_ref<> narrow = full;
  static_assert(!weir::has_property_v<decltype(narrow), acme::numa_node>);
  CHECK(try_get_property(narrow, acme::numa_node{}) == 3);
  CHECK(try_get_property(narrow, acme::huge_pages{}));
  CHECK(!try_get_property(narrow, weir::owning_device{}));
  CHECK(weir_resource_has_property(narrow.native_handle(), "acme::huge_pages"));
  char too_small;
  CHECK_EQUAL(weir_resource_get_property(narrow.native_handle(), "acme.numa_node", &too_small, 1),
              WEIR_ERROR_INVALID_ARGUMENT);

  const auto wide = weir::resource_cast<weir::resource_ref<acme::numa_node>>(narrow);
  CHECK(wide == full);
  CHECK_EQUAL(get_property(wide, acme::numa_node{}), 3);
}

void a_cast_names_what_is_missing() {
  const weir::host_resource host;
  CHECK_THROWS(weir::error, "weir.device_accessible", weir::resource_cast<device_ref>(host));
  CHECK(!weir::try_resource_cast<weir::any_resource<device_accessible>>(host));
  CHECK(weir::try_resource_cast<host_ref>(weir::resource_ref<>(host)) == host_ref(host));
  synchronous_host object;
  CHECK_THROWS(weir::error, "weir.stream_ordered",
               weir::resource_cast<host_ref>(weir::synchronous_resource_ref<>(object)));
}

void the_last_owner_destroys_the_object() {
  pretend_device object;
  const std::weak_ptr<ledger> alive = object.book;
  weir::any_resource<device_accessible> first = std::move(object);
  weir::any_synchronous_resource<> second = first;
  const device_ref ref = first;
  first.reset();
  CHECK(!first && second == ref);
  weir::any_resource<> promoted = ref;
  second = std::move(promoted);
  CHECK(!promoted && !alive.expired());
  CHECK_THROWS(weir::invalid_argument, "null", promoted.allocate_sync(1));
  second.reset();
  CHECK(alive.expired());
}

void copies_made_on_many_threads_leave_one_owner() {
  auto object = std::make_shared<synchronous_host>();
  weir::any_synchronous_resource<host_accessible> handle = object;
  const auto copy_often = [&] {
    for (int round = 0; round < 20000; ++round) CHECK(weir::any_synchronous_resource<>(handle));
  };
  std::thread other(copy_often);
  copy_often();
  other.join();
  CHECK_EQUAL(object.use_count(), 2);
  handle.reset();
  CHECK_EQUAL(object.use_count(), 1);
}

void a_smart_pointer_shares_the_object_itself() {
  const auto object = std::make_shared<synchronous_host>();
  const weir::any_synchronous_resource<host_accessible> shared = object;
  CHECK(shared == weir::synchronous_resource_ref<>(object));
  shared.deallocate_sync(shared.allocate_sync(8), 8);
  CHECK_EQUAL(object->book.allocations, 1);
  const weir::any_synchronous_resource<> unique = std::make_unique<synchronous_host>();
  CHECK(unique != shared);
  CHECK_THROWS(weir::invalid_argument, "null",
               weir::any_synchronous_resource<>(std::shared_ptr<synchronous_host>()));
}

void a_borrowed_object_is_owned_only_by_a_promise() {
  pretend_device object;
  const device_ref ref = object;
  CHECK_THROWS(weir::error, "cannot be owned", weir::any_resource<>(ref));
  const weir::any_resource<device_accessible> promised = weir::unowned(ref);
  CHECK(promised == ref && ref == &object);
  CHECK_EQUAL(object.book.use_count(), 1);
}

struct comparable : pretend_device {
  bool operator==(const comparable& other) const { return book == other.book; }
};

void equality_is_identity_unless_the_type_has_its_own() {
  pretend_device plain, plain_copy = plain;
  CHECK(device_ref(plain) == weir::resource_ref<>(plain));
  CHECK(device_ref(plain) != device_ref(plain_copy));
  comparable original, copy = original, stranger;
  CHECK(device_ref(original) == device_ref(copy));
  CHECK(device_ref(original) == weir::any_resource<>(copy));
  CHECK(device_ref(original) != device_ref(stranger));
  CHECK(weir::host_resource() == weir::host_resource());
}

struct own_exhaustion : std::bad_alloc {
  const char* what() const noexcept override { return "the arena is full"; }
};

template <class Exception>
struct throwing {
  Exception exception;
  void* allocate(weir_stream, std::size_t, std::size_t) { throw exception; }
  void deallocate(weir_stream, void*, std::size_t, std::size_t) { throw exception; }
};

void a_borrowed_objects_exception_arrives_as_itself() {
  throwing<own_exhaustion> object;
  CHECK_THROWS(own_exhaustion, "arena", weir::resource_ref<>(object).allocate(1));
  CHECK_THROWS(own_exhaustion, "arena", weir::resource_ref<>(object).allocate_sync(1));
}

void an_exception_behind_an_adaptor_keeps_its_kind_and_text() {
  const auto behind_limit = [](auto exception) {
    return weir::limit_adaptor(throwing<decltype(exception)>{exception}, MIB).allocate(1);
  };
  CHECK_THROWS(weir::out_of_memory, "the arena is full", behind_limit(own_exhaustion{}));
  CHECK_THROWS(weir::invalid_argument, "odd", behind_limit(std::invalid_argument("odd size")));
  CHECK_THROWS(weir::error, "on fire", behind_limit(std::runtime_error("on fire")));
  CHECK_THROWS(weir::error, "not a std::exception", behind_limit(7));
}

void a_c_caller_gets_a_status_for_an_exception() {
  throwing<own_exhaustion> object;
  void* block = nullptr;
  CHECK_EQUAL(weir_allocate(weir::resource_ref<>(object).native_handle(), nullptr, 1, 0, &block),
              WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_MESSAGE_HAS("the arena is full");
}

void a_failed_free_is_reported_and_not_thrown() {
  throwing<std::runtime_error> object{std::runtime_error("on fire")};
  CHECK_CONTAINS(standard_error_of([&] { weir::resource_ref<>(object).deallocate(&object, 1); }),
                 "on fire");
}

struct two_methods : weir::sync_from_async<two_methods>, foreign::async_suffix {};

void sync_from_async_supplies_both_synchronous_spellings() {
  two_methods object;
  object.deallocate_sync(object.allocate_sync(10), 10);
  object.deallocate(object.allocate(20, 64), 20, 64);
  const weir::synchronous_resource_ref<> ref = object;
  ref.deallocate_sync(ref.allocate_sync(30), 30);
  CHECK_EQUAL(object.book.allocations, 3);
  CHECK(object.book.live.empty());
  CHECK_THROWS(std::bad_alloc, "bad_alloc", object.allocate_sync(object.book.limit + 1));
}

struct alignas(512) wide {
  char byte;
};

void standard_containers_use_the_resource() {
  const weir::statistics_adaptor counted{weir::host_resource()};
  {
    std::vector<wide, weir::allocator<wide>> first(3, counted);
    CHECK(is_aligned(first.data(), 512));
    const auto second = std::move(first);
    first.resize(1);
    CHECK_EQUAL(counted.counters().live_bytes, 4 * 512);
    CHECK(first.get_allocator() == weir::allocator<int>(counted));
    CHECK(first.get_allocator() != weir::allocator<int>());
    CHECK_THROWS(std::bad_alloc, "length", first.get_allocator().allocate(SIZE_MAX / 256));

    weir::pmr_resource memory(counted), same(counted);
    const std::pmr::vector<int> numbers(100, &memory);
    CHECK_EQUAL(counted.counters().live_bytes, 4 * 512 + 400);
    CHECK(memory == same && memory != *std::pmr::new_delete_resource());
    memory.deallocate(memory.allocate(0), 0);
  }
  CHECK_EQUAL(counted.counters().live_bytes, 0);
  CHECK_EQUAL(counted.counters().total_blocks, 4);
}

}  // namespace

int main() {
  RUN(a_ref_sends_every_spelling_to_the_original_object());
  RUN(a_type_in_an_older_spelling_is_stream_ordered<foreign::async_suffix>());
  RUN(a_type_in_an_older_spelling_is_stream_ordered<foreign::no_alignment>());
  RUN(a_standard_memory_resource_is_a_synchronous_resource());
  RUN(users_properties_survive_narrowing_and_the_c_abi());
  RUN(a_cast_names_what_is_missing());
  RUN(the_last_owner_destroys_the_object());
  RUN(copies_made_on_many_threads_leave_one_owner());
  RUN(a_smart_pointer_shares_the_object_itself());
  RUN(a_borrowed_object_is_owned_only_by_a_promise());
  RUN(equality_is_identity_unless_the_type_has_its_own());
  RUN(a_borrowed_objects_exception_arrives_as_itself());
  RUN(an_exception_behind_an_adaptor_keeps_its_kind_and_text());
  RUN(a_c_caller_gets_a_status_for_an_exception());
  RUN(a_failed_free_is_reported_and_not_thrown());
  RUN(sync_from_async_supplies_both_synchronous_spellings());
  RUN(standard_containers_use_the_resource());
}
