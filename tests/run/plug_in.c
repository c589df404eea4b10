/* Built twice, into libraries that differ only in NAME. */
#include <stdlib.h>

__attribute__((noinline)) static void NAME(char* (*allocate)(size_t)) {
  if (!allocate(1 << 20)) abort();
}

void enter(char* (*allocate)(size_t)) { NAME(allocate); }
