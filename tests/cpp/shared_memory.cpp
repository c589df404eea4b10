// Sharing through the C++ layer. tests/api/shared_blocks has the tests between processes.
#include "support.hpp"

namespace {

void open_memory_outlives_its_buffer(const weir::device_pool& pool) {
  const std::vector<int> numbers = {1, 2, 3, 4};
  weir::buffer<int> buffer(legacy_stream, pool, 8);
  buffer.resize(legacy_stream, numbers.size());
  buffer.write(numbers.data(), numbers.size());
  buffer.wait();
  const weir::share_handle handle = buffer.share();
  CHECK(pool.share(buffer.data() + 1).bytes == 7 * sizeof(int));
  CHECK_THROWS(weir::invalid_argument, "cannot be shared", pool.share(buffer.data(), 1000));

  weir::shared_memory first(handle);
  weir::shared_memory memory = std::move(first);
  CHECK(first.data() == nullptr && first.size() == 0 && memory.size() == 4 * sizeof(int));
  weir::shared_memory last(handle, 0);
  buffer.reset();
  CHECK_THROWS(weir::error, "has been freed", weir::shared_memory(handle));

  weir::buffer<int> copy(legacy_stream, pool, numbers.size());
  copy.write(static_cast<const int*>(memory.data()), copy.size());
  CHECK(copy.to_vector() == numbers);
  memory.close();
  memory.close();
  CHECK(memory.data() == nullptr && pool.statistics().pending_bytes > 0);
}

}  // namespace

int main() {
  for (const auto backing : {weir::backing::mapped, weir::backing::slabs}) {
    weir::pool_properties properties;
    properties.backing = backing;
    const weir::device_pool pool(properties);
    CHECK(weir_resource_has_property(pool.native_handle(), weir::shareable::name));
    open_memory_outlives_its_buffer(pool);
    pool.trim();
    CHECK(pool.statistics().held_bytes == 0);
  }
}
