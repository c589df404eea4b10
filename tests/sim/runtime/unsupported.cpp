// Every function of the real libraries that no other file defines. scripts/simulate-torch lists
// them all in functions.inc.

#include <cstdio>

#include "runtime.hpp"

namespace {

int refuse(const char* name) {
  std::fprintf(stderr, "weir-sim: %s is not simulated\n", name);
  constexpr int blas_not_supported = 15;
  return name[2] == 'b' ? blas_not_supported : runtime::report(CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace

// The label keeps the definition apart from the header's declaration.
#define FUNCTION(name)                          \
  [[gnu::weak]] int refuse_##name() asm(#name); \
  int refuse_##name() { return refuse(#name); }

#include "functions.inc"
