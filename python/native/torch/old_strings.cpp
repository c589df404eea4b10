#undef _GLIBCXX_USE_CXX11_ABI
#define _GLIBCXX_USE_CXX11_ABI 0

#include "error.hpp"

void weir::torch::throw_with_old_strings(const char* message) { throw_with_these_strings(message); }
