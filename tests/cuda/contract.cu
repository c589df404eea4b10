// What every resource promises, with real kernels and the CUDA runtime.
#include <chrono>
#include <thread>

#include "kernels.cuh"
#include "resources.h"

static void kernels_can_use_the_memory(weir_resource_ref resource) {
  const Stream stream;
  for (const size_t bytes : {size_t{4}, 100 * KIB, 21 * MIB}) {
    const Block block = allocate(resource, stream, bytes);
    fill(stream, block, 1);
    verify(stream, block, 1);
    deallocate(resource, stream, block);
  }
  CHECK_EQUAL(take_wrong_words(), 0);
}

static void synchronous_memory_is_usable_at_once_on_any_stream(weir_resource_ref resource) {
  const Stream busy, other;
  const Block earlier = allocate(resource, busy, 4 * MIB);
  fill(busy, earlier, 1);
  stall(busy);
  verify(busy, earlier, 1);
  deallocate(resource, busy, earlier);

  Block block{nullptr, 4 * MIB};
  CHECK_OK(weir_allocate_sync(resource, block.bytes, 0, &block.pointer));
  fill(other, block, 2);
  verify(other, block, 2);
  CHECK_EQUAL(take_wrong_words(), 0);
  CHECK_OK(weir_deallocate_sync(resource, block.pointer, block.bytes, 0));
}

static void the_cpu_is_not_given_memory_that_a_stream_still_reads(weir_resource_ref resource) {
  struct Reading {
    const unsigned char* from;
    int seen;
  };
  const Stream stream;
  const Block first = allocate(resource, stream, 4 * KIB);
  memset(first.pointer, 1, first.bytes);
  Reading reading{static_cast<unsigned char*>(first.pointer) + KIB, 0};
  const auto read_slowly = [](void* data) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    static_cast<Reading*>(data)->seen = *static_cast<Reading*>(data)->from;
  };
  CHECK_CUDA(cudaLaunchHostFunc(stream, read_slowly, &reading));
  deallocate(resource, stream, first);

  const Block second = allocate(resource, stream, 4 * KIB);
  memset(second.pointer, 2, second.bytes);
  CHECK_CUDA(cudaStreamSynchronize(stream));
  CHECK_EQUAL(reading.seen, 1);
  deallocate(resource, stream, second);
}

static void the_last_release_waits_for_queued_work(const resource_kind& kind) {
  weir_any_resource* resource = nullptr;
  CHECK_OK(kind.make(&resource));
  const Stream stream;
  const Block block = allocate(weir_any_resource_ref(resource), stream, 64 * KIB);
  fill(stream, block, 1);
  stall(stream);
  verify(stream, block, 1);
  deallocate(weir_any_resource_ref(resource), stream, block);
  weir_any_resource_release(resource);
  CHECK_EQUAL(take_wrong_words(), 0);
}

static void running_out_of_memory_leaves_the_runtimes_error_alone() {
  const Owner pool = own(make_pool(8 * MIB, WEIR_BACKING_AUTO, false));
  void* block = nullptr;
  CHECK_EQUAL(weir_allocate(borrow(pool), nullptr, 9 * MIB, 0, &block), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_CUDA(cudaGetLastError());

  weir_any_resource* device = nullptr;
  CHECK_OK(make_device(&device));
  CHECK_EQUAL(cudaSetDevice(-7), cudaErrorInvalidDevice);
  CHECK_EQUAL(weir_allocate(borrow(own(device)), nullptr, size_t{1} << 44, 0, &block),
              WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_EQUAL(cudaGetLastError(), cudaErrorInvalidDevice);
}

int main() {
  skip_without_gpu();
  for (const resource_kind& kind : resource_kinds) {
    printf("== %s\n", kind.name);
    weir_any_resource* made = nullptr;
    CHECK_OK(kind.make(&made));
    const Owner resource = own(made);
    if (kind.on_host) RUN(the_cpu_is_not_given_memory_that_a_stream_still_reads(borrow(resource)));
    if (!kind.on_device) continue;
    RUN(kernels_can_use_the_memory(borrow(resource)));
    RUN(synchronous_memory_is_usable_at_once_on_any_stream(borrow(resource)));
    RUN(the_last_release_waits_for_queued_work(kind));
  }
  RUN(running_out_of_memory_leaves_the_runtimes_error_alone());
}
