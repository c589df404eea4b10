// The C ABI's conventions for results and ownership, in C++.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <weir/detail/standard.hpp>
#include <weir/error.hpp>

namespace weir::detail {

/// Calls a C function whose last parameter receives its result.
template <class Result, class Function, class... Arguments>
Result result_of(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

/// As `result_of`, for a struct that opens with its size. That is part of the function's name,
/// since libraries built for different releases can share a process.
template <class Result, std::size_t Size = sizeof(Result), class Function, class... Arguments>
Result struct_of(Function function, Arguments... arguments) {
  Result result{};
  result.struct_size = Size;
  check(function(arguments..., &result));
  return result;
}

/// Refuses a count whose size would wrap.
template <class T>
std::size_t bytes_of(std::size_t count) {
  if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
    throw std::bad_array_new_length();
  }
  return count * sizeof(T);
}

template <auto Destroy>
struct destroyer {
  template <class Object>
  void operator()(Object* object) const noexcept {
    Destroy(object);
  }
};

/// Owns an object of the C ABI.
template <class Object, auto Destroy>
using unique = std::unique_ptr<Object, destroyer<Destroy>>;

/// Owns an object of the C ABI that counts its owners.
template <class Object, auto Clone, auto Release>
class counted : public unique<Object, Release> {
 public:
  explicit counted(Object* object) noexcept : unique<Object, Release>(object) {}
  counted(const counted& other)
      : counted(other ? result_of<Object*>(Clone, other.get()) : nullptr) {}
  counted(counted&&) noexcept = default;
  counted& operator=(const counted& other) { return *this = counted(other); }
  counted& operator=(counted&&) noexcept = default;
};

/// As `result_of`, for a string.
template <class Function, class... Arguments>
std::string text_of(Function function, Arguments... arguments) {
  return unique<char, weir_string_free>(result_of<char*>(function, arguments...)).get();
}

/// A weir_destructor for a callback's data.
template <class Object>
void delete_as(void* object) noexcept {
  delete static_cast<Object*>(object);
}

}  // namespace weir::detail
