// Refuses a language standard that is too old. A compiler goes on after #error, to hundreds of
// errors more, but a missing file ends it with one.
#pragma once

#if __cplusplus < 201703L
#include <the C++ headers of Weir need C++17 or later (-std=c++17, CMAKE_CXX_STANDARD 17)>
#endif
