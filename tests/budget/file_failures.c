/* Fails each call of the file system in turn, by standing in front of the C library's. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "directory.h"

/* Three pieces, so several threads carry it. */
#define BYTES (4 * MIB + 8 * KIB)

enum { OPEN, CHMOD, SET_FLAGS, RESERVE, DISCARD, WRITE, SYNC, READ, ADVISE };
/* In place of an error: the call carries half, and a read then finds the file's end. */
enum { SHORT = -1 };
enum { DIRECT, FLAG_REFUSED, TRANSFER_REFUSED };

static weir_stream stream;
static int file_system, failing_call = -1, failure, calls_left, failures;

/* Fails the call after `skip` have passed, and every later one. */
static void fail(int call, int skip, int error) {
  failure = error, calls_left = skip, failures = 0;
  failing_call = call;
}

static bool stop_failing(void) {
  failing_call = -1;
  return LOAD(failures) > 0;
}

static bool fails(int call) {
  if (call != LOAD(failing_call) || ADD(calls_left, -1) >= 0) return false;
  ADD(failures, 1);
  errno = failure;
  return true;
}

static bool refuses_direct(int file) {
  if (file_system != TRANSFER_REFUSED || !(syscall(SYS_fcntl, file, F_GETFL) & O_DIRECT)) {
    return false;
  }
  errno = EINVAL;
  return true;
}

int open64(const char* path, int flags, ...) {
  const bool is_ours = strstr(path, directory) != NULL;
  if (is_ours && (failure != EOPNOTSUPP || (flags & O_TMPFILE) == O_TMPFILE) && fails(OPEN))
    return -1;
  return (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
}

int fchmod(int file, mode_t mode) {
  return fails(CHMOD) ? -1 : (int)syscall(SYS_fchmod, file, mode);
}

int fcntl(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  const long value = va_arg(rest, long);
  va_end(rest);
  if (command == F_SETFL && fails(SET_FLAGS)) return -1;
  if (command == F_SETFL && file_system == FLAG_REFUSED) return errno = EINVAL, -1;
  /* Other threads begin transfers while one is clearing the flag. */
  if (command == F_SETFL && file_system == TRANSFER_REFUSED) usleep(2000);
  return (int)syscall(SYS_fcntl, file, command, value);
}

int fallocate(int file, int mode, off_t start, off_t bytes) {
  return fails(mode ? DISCARD : RESERVE) ? -1
                                         : (int)syscall(SYS_fallocate, file, mode, start, bytes);
}

int fdatasync(int file) { return fails(SYNC) ? -1 : (int)syscall(SYS_fdatasync, file); }

int posix_fadvise(int file, off_t start, off_t bytes, int advice) {
  return fails(ADVISE) ? errno : (int)syscall(SYS_fadvise64, file, start, bytes, advice);
}

ssize_t pwrite64(int file, const void* data, size_t bytes, off64_t at) {
  if (refuses_direct(file)) return -1;
  if (!fails(WRITE)) return syscall(SYS_pwrite64, file, data, bytes, at);
  return failure == SHORT ? syscall(SYS_pwrite64, file, data, bytes / 8192 * 4096, at) : -1;
}

ssize_t pread64(int file, void* data, size_t bytes, off64_t at) {
  if (refuses_direct(file)) return -1;
  if (!fails(READ)) return syscall(SYS_pread64, file, data, bytes, at);
  return failure == SHORT ? syscall(SYS_pread64, file, data, bytes / 8192 * 4096, at) : -1;
}

static void check_it_is_a_clear_error(weir_status status, int error) {
  CHECK_EQUAL(status, WEIR_ERROR_IO);
  CHECK_MESSAGE_HAS(directory);
  if (error != SHORT) CHECK_MESSAGE_HAS(strerror(error));
}

static weir_status spill_in_the_background(const weir_spillable* spillable) {
  CHECK_OK(weir_spillable_spill_async(spillable));
  CHECK_SOON(LOAD(failures) > 0 || location_of(spillable) == DISK);
  return weir_spillable_wait(spillable);
}

static void a_failed_write_leaves_the_buffer_on_the_device(int call, int error) {
  weir_buffer_resource* br = make_disk_budget();
  bool has_failed = true;
  for (int skip = 0; has_failed; ++skip) {
    weir_spillable* spillable = make_spillable_of(br, BYTES, stream, skip, 0);
    fail(call, skip, error);
    const weir_status status =
        (skip % 2 ? spill_in_the_background : weir_spillable_spill)(spillable);
    has_failed = stop_failing();
    CHECK(has_failed || skip > 0);
    has_failed ? check_it_is_a_clear_error(status, error) : CHECK_OK(status);
    CHECK_EQUAL(location_of(spillable), has_failed ? DEVICE : DISK);
    CHECK_EQUAL(disk_of(br).live, has_failed ? 0 : BYTES);
    verify(spillable, stream, skip);
    weir_spillable_destroy(spillable);
  }
  CHECK(kit_wrong_words() == 0 && figure_of(br, "spill-failures").count > 0);
  finish(br);
}

static void a_full_disk_leaves_the_hosts_buffer_too_and_the_refusal_names_it(void) {
  weir_buffer_resource* br = MAKE_BUDGET_WITH("spill_directory", directory, "spill_host_limit",
                                              "1MiB", "spill_device_limit", "1MiB");
  weir_spillable* all[2] = {make_spillable(br, stream, 0, 0)};
  void* data = NULL;
  CHECK_OK(weir_spillable_spill(all[0]));
  all[1] = make_spillable(br, stream, 1, 0);
  fail(RESERVE, 0, ENOSPC);
  check_it_is_a_clear_error(weir_spillable_spill(all[1]), ENOSPC);
  CHECK_NO_MEMORY(weir_spillable_acquire(all[0], stream, &data));
  CHECK_MESSAGE_HAS(strerror(ENOSPC));
  stop_failing();
  CHECK(location_of(all[0]) == HOST && location_of(all[1]) == DEVICE);
  verify_and_finish(br, all, 2, stream);
}

static void a_failed_read_is_an_error_and_can_be_tried_again(int error) {
  weir_buffer_resource* br = make_disk_budget();
  weir_spillable* spillable = make_spillable_of(br, BYTES, stream, 0, 0);
  weir_buffer* buffer = NULL;
  void* data = NULL;
  CHECK_OK(weir_spillable_spill(spillable));
  for (int skip = 0; skip < 3; ++skip) {
    fail(READ, skip, error);
    check_it_is_a_clear_error(weir_spillable_acquire(spillable, stream, &data), error);
    fail(READ, skip, error);
    check_it_is_a_clear_error(weir_spillable_into_buffer(spillable, stream, &buffer), error);
    fail(READ, skip, error);
    CHECK_OK(weir_spillable_prefetch(spillable));
    CHECK_SOON(figure_of(br, "prefetch-failures").count == skip + 1u);
    check_it_is_a_clear_error(weir_spillable_wait(spillable), error);
    stop_failing();
    CHECK(location_of(spillable) == DISK && balance_of(br, DEVICE).live == 0);
  }
  verify_and_finish(br, &spillable, 1, stream);
}

/* A file that is cut short and grows again reads as zeroes, with no failed call. */
static void a_damaged_file_is_an_error_and_never_wrong_data(void) {
  weir_buffer_resource* br = make_disk_budget();
  weir_spillable* spillable = make_spillable_of(br, BYTES, stream, 0, 0);
  void* data = NULL;
  CHECK_OK(weir_spillable_spill(spillable));
  for (size_t length = BYTES - 100; length <= BYTES; length += 100) {
    CHECK_EQUAL(ftruncate(the_file(), (off_t)length), 0);
    check_it_is_a_clear_error(weir_spillable_acquire(spillable, stream, &data), SHORT);
  }
  weir_spillable_destroy(spillable);
  finish(br);
}

static void the_tier_works_without_this_call(int call, int error) {
  fail(call, 0, error);
  weir_buffer_resource* br = make_disk_budget();
  weir_spillable* spillable = make_spillable_of(br, BYTES, stream, 0, 0);
  for (int round = 0; round < 2; ++round) {
    CHECK_OK(weir_spillable_spill(spillable));
    verify(spillable, stream, 0);
  }
  CHECK(status_of_the_file().st_nlink == 0 && status_of_the_file().st_size == BYTES);
  CHECK_SOON(LOAD(failures) > 0);
  verify_and_finish(br, &spillable, 1, stream);
  stop_failing();
}

static void the_page_cache_keeps_nothing_and_the_disk_gets_its_space_back(void) {
  if (!has_a_disk()) return;
  weir_buffer_resource* br = make_disk_budget();
  weir_spillable* spillable = make_spillable_of(br, BYTES, stream, 0, 0);
  CHECK_OK(weir_spillable_spill(spillable));
  CHECK_EQUAL(pages_in_the_cache(), 0);
  verify(spillable, stream, 0);
  CHECK_EQUAL(pages_in_the_cache(), 0);
  CHECK_SOON(status_of_the_file().st_blocks * 512 < (off_t)MIB);
  verify_and_finish(br, &spillable, 1, stream);
}

static void a_directory_that_takes_no_file_is_refused(int error) {
  weir_buffer_resource* br = NULL;
  fail(OPEN, 0, error);
  CHECK_INVALID(try_budget_with((const char* const[]){"spill_directory", directory, NULL}, &br));
  CHECK_MESSAGE_HAS(strerror(error));
  stop_failing();
}

int main(void) {
  kit_init();
  stream = kit_stream_create();
  CHECK(mkdtemp(directory) != NULL);
  for (file_system = DIRECT; file_system <= TRANSFER_REFUSED; ++file_system) {
    RUN(the_page_cache_keeps_nothing_and_the_disk_gets_its_space_back());
    RUN(a_failed_write_leaves_the_buffer_on_the_device(WRITE, EIO));
    RUN(a_failed_read_is_an_error_and_can_be_tried_again(EIO));
    RUN(a_damaged_file_is_an_error_and_never_wrong_data());
  }
  file_system = FLAG_REFUSED;
  RUN(a_failed_write_leaves_the_buffer_on_the_device(SYNC, ENOSPC));
  RUN(the_tier_works_without_this_call(ADVISE, ENOSYS));
  file_system = DIRECT;
  RUN(a_failed_write_leaves_the_buffer_on_the_device(RESERVE, ENOSPC));
  RUN(a_failed_write_leaves_the_buffer_on_the_device(WRITE, SHORT));
  RUN(a_full_disk_leaves_the_hosts_buffer_too_and_the_refusal_names_it());
  RUN(a_failed_read_is_an_error_and_can_be_tried_again(SHORT));
  RUN(the_tier_works_without_this_call(OPEN, EOPNOTSUPP));
  RUN(the_tier_works_without_this_call(CHMOD, EPERM));
  RUN(the_tier_works_without_this_call(SET_FLAGS, EINVAL));
  RUN(the_tier_works_without_this_call(RESERVE, EOPNOTSUPP));
  RUN(the_tier_works_without_this_call(DISCARD, EIO));
  RUN(a_directory_that_takes_no_file_is_refused(EROFS));
  RUN(a_directory_that_takes_no_file_is_refused(EACCES));
  CHECK_EQUAL(rmdir(directory), 0);
  return 0;
}
