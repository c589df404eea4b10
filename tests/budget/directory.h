/* A directory for the disk tier, and the files that the process has open in it. */
#ifndef WEIR_TESTS_DIRECTORY_H
#define WEIR_TESTS_DIRECTORY_H

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "budget.h"

/* Its capital letter must survive the reading of options. */
static char directory[] = "Spill-XXXXXX";

/* Counts them, and gives the descriptor of one. */
static inline int open_files(int* descriptor) {
  int count = 0;
  for (int i = 0; i < 1024; ++i) {
    char link[32], target[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", i);
    if (readlink(link, target, sizeof target - 1) < 0 || !strstr(target, directory)) continue;
    ++count;
    if (descriptor) *descriptor = i;
  }
  return count;
}

static inline int the_file(void) {
  int descriptor = -1;
  CHECK_SOON(open_files(&descriptor) == 1);
  return descriptor;
}

static inline struct stat status_of_the_file(void) {
  struct stat status;
  CHECK_EQUAL(fstat(the_file(), &status), 0);
  return status;
}

/* Of the file's first MiB. */
static inline int pages_in_the_cache(void) {
  unsigned char present[MIB / 4096] = {0};
  void* view = mmap(NULL, MIB, PROT_READ, MAP_SHARED, the_file(), 0);
  int count = 0;
  CHECK(view != MAP_FAILED && mincore(view, MIB, present) == 0);
  for (size_t i = 0; i < sizeof present; ++i) count += present[i] & 1;
  munmap(view, MIB);
  return count;
}

/* A file system that lives in memory has no disk behind its cache. */
static inline bool has_a_disk(void) {
  const int file = open(directory, O_TMPFILE | O_RDWR, 0600);
  const bool is_in_memory = fcntl(file, F_GET_SEALS) >= 0;
  close(file);
  if (is_in_memory) puts("  skipped: needs a file system on a disk");
  return !is_in_memory;
}

/* Every spill goes straight to the disk. */
static inline weir_buffer_resource* make_disk_budget(void) {
  return MAKE_BUDGET_WITH("spill_directory", directory, "spill_host_limit", "0", "statistics", "on",
                          "periodic_spill_check", "off");
}

#endif
