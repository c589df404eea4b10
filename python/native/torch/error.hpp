// One build of the plug-in serves every PyTorch version, so its exception is made without PyTorch's
// headers: libc10 constructs a c10::Error, which is thrown as c10::OutOfMemoryError, a subclass
// that adds nothing. The constructor takes a std::string, so this is compiled for each string ABI.
#pragma once

#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdint>
#include <exception>
#include <string>
#include <typeinfo>

// Only for their type information: the C++ runtime matches handlers by name.
namespace c10 {
class Error : public std::exception {};
class OutOfMemoryError : public Error {};
}  // namespace c10

namespace weir::torch {

/// Throws c10::OutOfMemoryError if PyTorch was built with the string ABI from before C++11.
void throw_with_old_strings(const char* message);

/// Throws c10::OutOfMemoryError if PyTorch was built with this file's string ABI.
static void throw_with_these_strings(const char* message) {
  struct SourceLocation {
    const char* function;
    const char* file;
    std::uint32_t line;
  };
  // c10::Error::Error(c10::SourceLocation, std::string)
  using Constructor = void (*)(void* error, SourceLocation, std::string);
  const std::string name =
      std::string("_ZN3c105ErrorC1ENS_14SourceLocationE") + typeid(std::string).name();
  // Many times the size of a c10::Error.
  constexpr std::size_t kRoom = 2048;

  void* library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  void* constructor = library ? dlsym(library, name.c_str()) : nullptr;
  if (!constructor) return;
  void* error = abi::__cxa_allocate_exception(kRoom);
  reinterpret_cast<Constructor>(constructor)(error, {"allocate", "weir.torch", 0}, message);
  abi::__cxa_throw(error, const_cast<std::type_info*>(&typeid(c10::OutOfMemoryError)),
                   [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
}

}  // namespace weir::torch
