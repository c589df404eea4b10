// A call chain with one function migrated. It needs a version of RMM before 26.06.
#include <cstdio>
#include <rmm/device_buffer.hpp>
#include <weir/rmm.hpp>

// Not migrated.
rmm::device_buffer make_column(std::size_t bytes, rmm::cuda_stream_view stream,
                               rmm::mr::device_memory_resource* mr) {
  return rmm::device_buffer(bytes, stream, mr);
}

// Migrated: `mr` was an rmm::mr::device_memory_resource*, and nothing else has changed.
rmm::device_buffer join(std::size_t bytes, rmm::cuda_stream_view stream,
                        weir::device_resource_ref mr = nullptr) {
  void* scratch = mr->allocate(bytes, stream);
  rmm::device_buffer result = make_column(bytes, stream, mr);
  mr->deallocate(scratch, bytes, stream);
  return result;
}

// Not migrated.
rmm::device_buffer query(rmm::cuda_stream_view stream, rmm::mr::device_memory_resource* mr) {
  return join(1024, stream, mr);
}

int main() {
  const weir::device_pool pool;
  weir::install_in_rmm(pool);

  const rmm::cuda_stream_view stream;
  const auto from_old_code = query(stream, rmm::mr::get_current_device_resource());
  const auto from_new_code = join(1024, stream, pool);
  const auto from_current = join(1024, stream);

  std::printf("%zu bytes are live in the pool\n", pool.statistics().live_bytes);
  return pool.statistics().live_bytes == 3 * 1024 ? 0 : 1;
}
