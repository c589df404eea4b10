// One build serves every PyTorch version, so its exception is made without its headers: libc10
// constructs a c10::Error, which is thrown as c10::OutOfMemoryError, a subclass that adds nothing.
#include "torch_error.hpp"

#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <typeinfo>

// Only for their type information: the C++ runtime matches handlers by name.
namespace c10 {
class Error : public std::exception {};
class OutOfMemoryError : public Error {};
}  // namespace c10

namespace {

struct SourceLocation {
  const char* function;
  const char* file;
  std::uint32_t line;
};

// c10::Error::Error(c10::SourceLocation, std::string)
using Constructor = void (*)(void* error, SourceLocation, std::string);
constexpr char kConstructorName[] =
    "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

// Many times the size of a c10::Error.
constexpr std::size_t kErrorRoom = 2048;

Constructor find_constructor() {
  void* library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  return library ? reinterpret_cast<Constructor>(dlsym(library, kConstructorName)) : nullptr;
}

void destroy(void* error) { static_cast<std::exception*>(error)->~exception(); }

}  // namespace

void throw_torch_out_of_memory(const std::string& message) {
  static const Constructor construct = find_constructor();
  if (!construct) throw std::runtime_error(message);
  void* error = abi::__cxa_allocate_exception(kErrorRoom);
  construct(error, {"allocate", "weir.torch", 0}, message);
  abi::__cxa_throw(error, const_cast<std::type_info*>(&typeid(c10::OutOfMemoryError)), destroy);
}
