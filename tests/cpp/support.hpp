// What the C++ tests share: assertions, and resources that need no GPU.
#pragma once

#include <check.h>
#include <unistd.h>

#include <cstdint>
#include <map>
#include <memory>
#include <new>
#include <string>
#include <weir/weir.hpp>

/// The message of the `Exception` that the body throws. Anything else ends the program.
template <class Exception, class Body>
std::string thrown_by(Body body) {
  try {
    body();
  } catch (const Exception& failure) {
    return failure.what();
  }
  fprintf(stderr, "nothing was thrown\n");
  _Exit(1);
}

#define CHECK_THROWS(Exception, text, ...) \
  check_contains(thrown_by<Exception>([&] { (void)(__VA_ARGS__); }), text, __FILE__, __LINE__)
#define CHECK_CONTAINS(whole, text) check_contains(whole, text, __FILE__, __LINE__)

inline void check_contains(const std::string& whole, const char* text, const char* file, int line) {
  if (whole.find(text) != std::string::npos) return;
  fflush(stdout);
  fprintf(stderr, "%s:%d: \"%s\" is not in \"%s\"\n", file, line, text, whole.c_str());
  _Exit(1);
}

inline std::string contents_of(FILE* file) {
  std::string text;
  rewind(file);
  for (int next; (next = fgetc(file)) != EOF;) text += static_cast<char>(next);
  fclose(file);
  return text;
}

template <class Body>
std::string standard_error_of(Body body) {
  FILE* file = tmpfile();
  const int original = dup(STDERR_FILENO);
  dup2(fileno(file), STDERR_FILENO);
  body();
  dup2(original, STDERR_FILENO);
  close(original);
  return contents_of(file);
}

inline weir_stream stream_handle(std::uintptr_t value) {
  return reinterpret_cast<weir_stream>(value);
}
inline const weir_stream legacy_stream = stream_handle(1);
inline const weir_stream per_thread_stream = stream_handle(2);

inline bool is_aligned(const void* ptr, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(ptr) % alignment == 0;
}

/// Host memory that checks each free against its allocation.
struct ledger {
  std::map<void*, std::size_t> live;
  int allocations = 0;
  weir_stream last_stream = nullptr;
  std::size_t limit = 1 << 30;

  void* take(std::size_t bytes, weir_stream stream = nullptr) {
    if (bytes > limit) throw std::bad_alloc();
    void* ptr = operator new(bytes, std::align_val_t{4096});
    live[ptr] = bytes;
    ++allocations;
    last_stream = stream;
    return ptr;
  }

  void give(void* ptr, std::size_t bytes, weir_stream stream = nullptr) {
    CHECK_EQUAL(live.at(ptr), bytes);
    live.erase(ptr);
    last_stream = stream;
    operator delete(ptr, std::align_val_t{4096});
  }
};

/// Stream-ordered, and claims to be device memory. Copies share one ledger.
struct pretend_device {
  std::shared_ptr<ledger> book = std::make_shared<ledger>();

  void* allocate(weir_stream stream, std::size_t bytes, std::size_t) {
    return book->take(bytes, stream);
  }
  void deallocate(weir_stream stream, void* ptr, std::size_t bytes, std::size_t) {
    book->give(ptr, bytes, stream);
  }
  friend void get_property(const pretend_device&, weir::device_accessible) {}
};

/// Synchronous only. A copy has a ledger of its own.
struct synchronous_host {
  ledger book;

  void* allocate_sync(std::size_t bytes, std::size_t) { return book.take(bytes); }
  void deallocate_sync(void* ptr, std::size_t bytes, std::size_t) { book.give(ptr, bytes); }
  friend void get_property(const synchronous_host&, weir::host_accessible) {}
};
