// Compiled for per-thread default streams: a null stream must mean the same to Weir as to a kernel.
#include <thread>

#include "kernels.cuh"
#include "resources.h"

static void use_the_whole_pool(weir_resource_ref pool, unsigned seed) {
  const Block block = allocate(pool, nullptr, 64 * MIB);
  fill(nullptr, block, seed);
  stall(nullptr);
  verify(nullptr, block, seed);
  deallocate(pool, nullptr, block);
}

int main() {
  skip_without_gpu();
  const Owner pool = own(make_pool(64 * MIB, WEIR_BACKING_AUTO, false));
  use_the_whole_pool(borrow(pool), 1);
  std::thread(use_the_whole_pool, borrow(pool), 2).join();
  CHECK_EQUAL(take_wrong_words(), 0);
}
