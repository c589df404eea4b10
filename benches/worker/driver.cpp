#include "driver.hpp"

#include <dlfcn.h>

namespace bench {

void* driver_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    throw std::runtime_error("no CUDA driver; without a GPU, run this under scripts/simulate");
  }
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw std::runtime_error(std::string("the driver lacks ") + name);
  return symbol;
}

void enter_context() {
  static void* const primary = [] {
    void* context = nullptr;
    driver("cuInit", 0U);
    driver("cuDevicePrimaryCtxRetain", &context, 0);
    return context;
  }();
  void* current = nullptr;
  driver("cuCtxGetCurrent", &current);
  if (current != primary) driver("cuCtxPushCurrent_v2", primary);
}

std::size_t free_device_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  driver("cuMemGetInfo_v2", &free, &total);
  return free;
}

}  // namespace bench
