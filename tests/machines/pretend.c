#define _GNU_SOURCE
#include "pretend.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

enum { MOST_FILES = 32 };

static struct {
  const char *path, *text;
  int reads_before;
} files[MOST_FILES];
static int file_count;
static char nodes[64];
int mbind_error, mbind_mode;

void pretend_file_later(const char* path, int reads, const char* text) {
  CHECK(file_count < MOST_FILES);
  files[file_count].path = path;
  files[file_count].text = text;
  files[file_count++].reads_before = reads;
}

void pretend_file(const char* path, const char* text) { pretend_file_later(path, 0, text); }

static const char* node_folder(int node) {
  static char path[80];
  snprintf(path, sizeof path, "%s/node%d", nodes, node);
  return path;
}

void pretend_begin(void) {
  static const char roomy[] = "Node 0 MemTotal: 8388608 kB\nNode 0 MemFree: 4194304 kB\n";
  CHECK(mkdtemp(strcpy(nodes, "/tmp/weir-nodes-XXXXXX")));
  for (int node = 0; node < 2; ++node) CHECK_OK(mkdir(node_folder(node), 0700));
  pretend_file("/proc/self/cgroup", "0::/\n");
  pretend_file("/proc/self/status", "Mems_allowed_list:\t0-1\n");
  pretend_file("/proc/meminfo", "MemAvailable: 8388608 kB\nSwapFree: 0 kB\n");
  pretend_file("/sys/devices/system/node/node0/meminfo", roomy);
  pretend_file("/sys/devices/system/node/node1/meminfo", roomy);
}

void pretend_end(void) {
  for (int node = 0; node < 2; ++node) CHECK_OK(rmdir(node_folder(node)));
  CHECK_OK(rmdir(nodes));
  file_count = mbind_error = 0;
}

int open64(const char* path, int flags, ...) {
  for (int i = file_count; i-- > 0;) {
    if (strcmp(files[i].path, path) != 0) continue;
    if (__atomic_fetch_sub(&files[i].reads_before, 1, __ATOMIC_RELAXED) > 0) continue;
    const int file = memfd_create("pretend", 0);
    CHECK(pwrite(file, files[i].text, strlen(files[i].text), 0) > 0);
    return file;
  }
  if (file_count && strstr(path, "/sys/fs/cgroup/") == path) return errno = ENOENT, -1;
  va_list rest;
  va_start(rest, flags);
  const int creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return openat(AT_FDCWD, path, flags, mode);
}

DIR* opendir(const char* path) {
  if (file_count && strcmp(path, "/sys/devices/system/node") == 0) path = nodes;
  const int folder = openat(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  return folder < 0 ? NULL : fdopendir(folder);
}

/* It reads six arguments however many were passed, as the real one does. */
__attribute__((no_sanitize_address)) long syscall(long number, ...) {
  long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
  long given[6];
  va_list rest;
  va_start(rest, number);
  for (int i = 0; i < 6; ++i) given[i] = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_mbind && file_count) {
    mbind_mode = (int)given[2];
    return (errno = mbind_error) ? -1 : 0;
  }
  return real(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}
