/* The disk tier. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "directory.h"

static weir_stream stream;

static void beyond_the_host_limit_the_least_recently_used_go_on_to_the_disk(bool pinned) {
  enum { COUNT = 7 };
  weir_buffer_resource* br = MAKE_BUDGET_WITH(
      "spill_directory", directory, "spill_host_limit", "3MiB", "statistics", "on", "pinned_memory",
      pinned ? "on" : "off", "pinned_max_pool_size", "2MiB", "periodic_spill_check", "off");
  weir_spillable* all[COUNT];
  for (int i = 0; i < COUNT; ++i) all[i] = make_spillable(br, stream, i, 0);
  verify(all[0], stream, 0);
  CHECK_EQUAL(spill(br, 5 * MIB), 5 * MIB);
  for (int i = 0; i < COUNT; ++i) {
    CHECK_EQUAL(location_of(all[i]) == DISK, i == 1 || i == 2);
    CHECK_EQUAL(location_of(all[i]) == DEVICE, i == 0 || i == 6);
  }
  CHECK(place_of(all[1]) == HOST && disk_of(br).live == 2 * MIB);
  CHECK_EQUAL(balance_of(br, PINNED).live, pinned ? 2 * MIB : 0);
  const char* written = pinned ? "copy-pinned_host-to-disk-bytes" : "copy-host-to-disk-bytes";
  CHECK(figure_of(br, written).sum == 2 * MIB);

  CHECK_OK(weir_buffer_resource_set_limit(br, DEVICE, 2 * MIB));
  for (int i = 0; i < 2 * COUNT; ++i) {
    verify(all[i % COUNT], stream, i % COUNT);
    CHECK(balance_of(br, PINNED).live + balance_of(br, HOST).live <= (int64_t)(3 * MIB));
  }
  CHECK(figure_of(br, "copy-disk-to-device-time").sum > 0);
  verify_and_finish(br, all, COUNT, stream);
}

static void the_check_moves_buffers_on_when_the_host_is_over_its_limit(void) {
  weir_buffer_resource* br =
      MAKE_BUDGET_WITH("spill_directory", directory, "spill_host_limit", "2MiB");
  weir_spillable* all[] = {make_spillable(br, stream, 0, 0), make_spillable(br, stream, 1, 0)};
  CHECK_EQUAL(spill(br, 2 * MIB), 2 * MIB);
  weir_buffer* other = make_buffer(ref_of(br, HOST), stream, 1);
  CHECK_SOON(location_of(all[0]) == DISK);
  CHECK_EQUAL(location_of(all[1]), HOST);
  weir_buffer_destroy(other);
  verify_and_finish(br, all, 2, stream);
}

static void there_is_no_disk_tier_without_a_directory(void) {
  weir_buffer_resource* br = MAKE_BUDGET_WITH("spill_host_limit", "1MiB", "pinned_memory", "on",
                                              "spill_disk_limit", "1GiB");
  weir_spillable* all[] = {make_spillable(br, stream, 0, 0), make_spillable(br, stream, 1, 0)};
  CHECK_EQUAL(spill(br, 2 * MIB), MIB);
  CHECK_NO_MEMORY(weir_spillable_spill(all[1]));
  CHECK(disk_of(br).limit == 0 && balance_of(br, HOST).limit == MIB);
  verify_and_finish(br, all, 2, stream);
}

static void a_directory_alone_gives_the_host_a_limit(void) {
  weir_buffer_resource* br = MAKE_BUDGET_WITH("spill_directory", directory);
  CHECK(balance_of(br, HOST).limit < sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  CHECK(balance_of(br, HOST).limit > 0 && disk_of(br).limit > 0);
  finish(br);
}

static void the_disk_limit_holds_and_smaller_buffers_still_go(void) {
  weir_buffer_resource* br = MAKE_BUDGET_WITH("spill_directory", directory, "spill_host_limit", "0",
                                              "spill_disk_limit", "1.5MiB");
  weir_spillable* all[] = {make_spillable(br, stream, 0, 0), make_spillable(br, stream, 1, 0),
                           make_spillable_of(br, 100, stream, 2, 0)};
  CHECK_EQUAL(spill(br, 3 * MIB), MIB + 100);
  CHECK_NO_MEMORY(weir_spillable_spill(all[1]));
  CHECK_MESSAGE_HAS("limit of 1.5 MiB");
  CHECK(location_of(all[1]) == DEVICE && disk_of(br).live == MIB + 4 * KIB);
  verify_and_finish(br, all, 3, stream);
}

static void gaps_in_the_file_do_not_take_the_disk_beyond_its_limit(void) {
  weir_buffer_resource* br = MAKE_BUDGET_WITH("spill_directory", directory, "spill_host_limit", "0",
                                              "spill_disk_limit", "3MiB");
  weir_spillable* all[] = {make_spillable(br, stream, 0, 0), make_spillable(br, stream, 1, 0),
                           make_spillable_of(br, 2 * MIB, stream, 2, 0)};
  CHECK_EQUAL(spill(br, 2 * MIB), 2 * MIB);
  verify(all[0], stream, 0);
  CHECK_OK(weir_spillable_spill(all[2]));
  CHECK_EQUAL(status_of_the_file().st_size, 4 * MIB);
  CHECK(status_of_the_file().st_blocks * 512 < (off_t)(3 * MIB + 64 * KIB));
  verify_and_finish(br, all, 3, stream);
}

static void any_size_comes_back_whole_also_as_an_ordinary_buffer(size_t size) {
  weir_buffer_resource* br = make_disk_budget();
  weir_buffer* buffer = make_buffer(DEVICE_REF(br), stream, size);
  unsigned char* data = malloc(size + 1);
  weir_spillable* spillable = NULL;
  for (size_t i = 0; i < size; ++i) data[i] = (unsigned char)(i % 251 + i / MIB);
  CHECK_OK(weir_buffer_write(buffer, 0, data, size));
  CHECK_OK(weir_spillable_create(buffer, &spillable));
  CHECK_OK(weir_spillable_spill(spillable));
  acquire(spillable, stream);
  CHECK_OK(weir_spillable_give_back(spillable, stream));
  CHECK_OK(weir_spillable_spill(spillable));
  CHECK_EQUAL(location_of(spillable), size ? DISK : HOST);
  CHECK_OK(weir_spillable_into_buffer(spillable, stream, &buffer));
  CHECK(weir_buffer_size(buffer) == size && balance_of(br, HOST).live == (int64_t)size);
  CHECK(size == 0 || memcmp(weir_buffer_data(buffer), data, size) == 0);
  free(data);
  weir_buffer_destroy(buffer);
  finish(br);
}

static void one_private_file_with_no_name_holds_every_buffer(int count) {
  weir_buffer_resource* br = make_disk_budget();
  weir_spillable** all = calloc(count, sizeof *all);
  for (int i = 0; i < count; ++i) {
    all[i] = make_spillable_of(br, 64, stream, i, 0);
    if (i % 100 == 99) CHECK_EQUAL(spill(br, MIB), 100 * 64);
  }
  const struct stat status = status_of_the_file();
  CHECK(status.st_nlink == 0 && (status.st_mode & 077) == 0);
  CHECK(fcntl(the_file(), F_GETFD) & FD_CLOEXEC);
  CHECK_EQUAL(disk_of(br).live, count * 4 * KIB);
  if (has_a_disk()) CHECK_EQUAL(pages_in_the_cache(), 0);
  verify_and_finish(br, all, count, stream);
  CHECK_SOON(open_files(NULL) == 0);
  free(all);
}

static void a_forked_child_neither_keeps_nor_harms_the_file(void) {
  weir_buffer_resource* br = make_disk_budget();
  weir_spillable* spillable = make_spillable(br, stream, 0, 0);
  int status = -1;
  CHECK_OK(weir_spillable_spill(spillable));
  const pid_t child = fork();
  if (child == 0) {
    weir_spillable_destroy(spillable);
    weir_buffer_resource_release(br);
    _exit(open_files(NULL));
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  verify_and_finish(br, &spillable, 1, stream);
}

static void the_limit_on_a_files_size_is_an_error_and_no_signal(void) {
  weir_buffer_resource* br = make_disk_budget();
  weir_spillable* spillable = make_spillable(br, stream, 0, 0);
  struct rlimit usual;
  CHECK_EQUAL(getrlimit(RLIMIT_FSIZE, &usual), 0);
  CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB - 1, usual.rlim_max}), 0);
  const weir_status status = weir_spillable_spill(spillable);
  CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &usual), 0);
  CHECK_EQUAL(status, WEIR_ERROR_IO);
  verify_and_finish(br, &spillable, 1, stream);
}

static void an_unusable_directory_is_refused(const char* path) {
  weir_buffer_resource* br = NULL;
  CHECK_INVALID(try_budget_with((const char* const[]){"spill_directory", path, NULL}, &br));
  CHECK_MESSAGE_HAS("spill_directory");
  CHECK_MESSAGE_HAS(path);
}

/* It starts CUDA in a child, so it comes before this process does. */
static void a_killed_process_leaves_nothing(void) {
  int status = -1;
  const pid_t child = fork();
  if (child == 0) {
    kit_init();
    CHECK_OK(weir_spillable_spill(make_spillable(make_disk_budget(), NULL, 0, 0)));
    raise(SIGKILL);
  }
  CHECK_EQUAL(waitpid(child, &status, 0), child);
  CHECK_EQUAL(rmdir(directory), 0);
  if (WIFEXITED(status)) exit(WEXITSTATUS(status));
  CHECK(WTERMSIG(status) == SIGKILL && mkdir(directory, 0700) == 0);
}

/* The argument is a number of buffers, in hundreds, for one file to hold. */
int main(int count, char** arguments) {
  const size_t sizes[] = {0, 1, 4095, 4097, 2 * MIB, 19 * MIB + 3};
  CHECK(mkdtemp(directory) != NULL);
  RUN(a_killed_process_leaves_nothing());
  kit_init();
  stream = kit_stream_create();
  RUN(beyond_the_host_limit_the_least_recently_used_go_on_to_the_disk(false));
  RUN(beyond_the_host_limit_the_least_recently_used_go_on_to_the_disk(true));
  RUN(the_check_moves_buffers_on_when_the_host_is_over_its_limit());
  RUN(there_is_no_disk_tier_without_a_directory());
  RUN(a_directory_alone_gives_the_host_a_limit());
  RUN(the_disk_limit_holds_and_smaller_buffers_still_go());
  RUN(gaps_in_the_file_do_not_take_the_disk_beyond_its_limit());
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    RUN(any_size_comes_back_whole_also_as_an_ordinary_buffer(sizes[i]));
  }
  RUN(one_private_file_with_no_name_holds_every_buffer(100 *
                                                       (count > 1 ? atoi(arguments[1]) : 11)));
  RUN(a_forked_child_neither_keeps_nor_harms_the_file());
  RUN(the_limit_on_a_files_size_is_an_error_and_no_signal());
  RUN(an_unusable_directory_is_refused("no/such/directory"));
  RUN(an_unusable_directory_is_refused(arguments[0]));
  /* Not even root can make a file there. */
  RUN(an_unusable_directory_is_refused("/proc/self"));
  CHECK_EQUAL(rmdir(directory), 0);
  return 0;
}
