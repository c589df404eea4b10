// The exceptions of the C++ layer.
#pragma once

#include <weir/weir.h>

#include <cstdio>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>

#define WEIR_DETAIL_VISIBLE __attribute__((visibility("default")))

namespace weir {

/// There is not enough memory, or a limit was reached. The resource stays usable.
class WEIR_DETAIL_VISIBLE out_of_memory : public std::bad_alloc {
 public:
  explicit out_of_memory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  // Copying an exception must not throw, which rules out a string.
  std::runtime_error message_;
};

/// An argument was refused. Nothing changed.
class WEIR_DETAIL_VISIBLE invalid_argument : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Any other failure.
class WEIR_DETAIL_VISIBLE error : public std::runtime_error {
 public:
  error(weir_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  weir_status status() const noexcept { return status_; }

 private:
  weir_status status_;
};

namespace detail {

[[noreturn]] __attribute__((noinline, cold)) inline void raise(weir_status status) {
  const char* message = weir_last_error_message();
  if (status == WEIR_ERROR_OUT_OF_MEMORY) throw out_of_memory(message);
  if (status == WEIR_ERROR_INVALID_ARGUMENT) throw invalid_argument(message);
  throw error(status, message);
}

}  // namespace detail

/// Throws the exception for the status of the C call that this thread has just made.
inline void check(weir_status status) {
  if (status != WEIR_OK) detail::raise(status);
}

namespace detail {

/// Frees run in destructors, so one that fails is reported and not thrown.
inline void report_free(weir_status status) noexcept {
  if (status != WEIR_OK) {
    std::fprintf(stderr, "weir: a block was not freed: %s\n", weir_last_error_message());
  }
}

/// Turns the exception being handled into a status and this thread's last error message.
inline weir_status status_of_current_exception() noexcept {
  const auto fail = [](weir_status status, const char* message) {
    weir_set_last_error_message(message);
    return status;
  };
  try {
    throw;
  } catch (const std::bad_alloc& failure) {
    return fail(WEIR_ERROR_OUT_OF_MEMORY, failure.what());
  } catch (const std::invalid_argument& failure) {
    return fail(WEIR_ERROR_INVALID_ARGUMENT, failure.what());
  } catch (const error& failure) {
    return fail(failure.status() == WEIR_OK ? WEIR_ERROR_CALLBACK : failure.status(),
                failure.what());
  } catch (const std::exception& failure) {
    return fail(WEIR_ERROR_CALLBACK, failure.what());
  } catch (...) {
    return fail(WEIR_ERROR_CALLBACK, "an exception that is not a std::exception");
  }
}

/// Runs a user's code for the library, which no exception may enter.
template <class Body>
weir_status contain(Body&& body) noexcept {
  try {
    body();
    return WEIR_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

}  // namespace detail
}  // namespace weir
