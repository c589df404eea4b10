// The few CUDA driver calls that the measurements need, found at run time so that the worker builds
// with no toolkit.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "allocator.hpp"

namespace bench {

void* driver_symbol(const char* name);

// Arguments must have exactly the types that the driver declares.
template <class... Arguments>
int try_driver(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(driver_symbol(name))(arguments...);
}

template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  if (const int status = try_driver(name, arguments...)) {
    throw std::runtime_error(std::string(name) + " failed with error " + std::to_string(status));
  }
}

// Makes the primary context of device 0 current on this thread.
void enter_context();

std::size_t free_device_memory();

// A non-blocking stream. Destroying it does not wait for its work.
class OwnedStream {
 public:
  OwnedStream() { driver("cuStreamCreate", &handle_, 1U); }
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  ~OwnedStream() { try_driver("cuStreamDestroy_v2", handle_); }

  Stream get() const { return handle_; }
  void synchronize() const { driver("cuStreamSynchronize", handle_); }

 private:
  Stream handle_ = nullptr;
};

}  // namespace bench
