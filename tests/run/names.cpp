// Allocates from functions whose names look like markup: through the driver, and from its own pool.
#include <weir_kit.h>

#include <cstddef>
#include <weir/weir.hpp>

namespace app {

template <class T, int Mebibytes>
struct tensor {
  __attribute__((noinline)) tensor& operator<<(const T&) {
    void* block = nullptr;
    KIT_CALL(cuMemAlloc_v2, (void**, std::size_t), (&block, std::size_t{Mebibytes} << 20));
    return *this;
  }
};

namespace {

__attribute__((noinline)) void fill_own_pool(const weir::device_pool& pool) {
  KIT_REQUIRE(pool.allocate_sync(11 << 20) != nullptr);
  void* block = pool.allocate_sync(2 << 20);
  KIT_REQUIRE(weir_deallocate_sync(pool.native_handle(), block, 1 << 20, 0) != WEIR_OK);
}

}  // namespace
}  // namespace app

struct script {};

int main() {
  kit_init();
  app::tensor<script, 13>{} << script{};
  weir::device_pool pool;
  app::fill_own_pool(pool);
  std::_Exit(0);
}
