// Calls Weir's hooks as PyTorch does, and stands in for the two exceptions of libc10.so.
#include <cstdint>
#include <exception>
#include <string>

namespace c10 {
struct SourceLocation {
  const char* function;
  const char* file;
  std::uint32_t line;
};

class Error : public std::exception {
 public:
  Error(SourceLocation, std::string message);
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};
Error::Error(SourceLocation, std::string message) : message_(message) {}

class OutOfMemoryError : public Error {};
}  // namespace c10

template <class Call>
static const char* outcome(Call call) {
  static thread_local std::string text;
  try {
    call();
    text = "";
  } catch (const c10::OutOfMemoryError& error) {
    text = std::string("OutOfMemoryError: ") + error.what();
  } catch (const std::exception& error) {
    text = std::string("RuntimeError: ") + error.what();
  }
  return text.c_str();
}

extern "C" const char* try_allocate(void* (*hook)(size_t, int, void*), size_t bytes) {
  return outcome([&] { hook(bytes, 0, nullptr); });
}

extern "C" const char* try_record_stream(void (*hook)(void*, void*), void* ptr, void* stream) {
  return outcome([&] { hook(ptr, stream); });
}
