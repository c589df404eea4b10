/* A process that holds a pinned pool forks workers. */
#include <dirent.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixtures.h"

static const size_t bytes = 37 * MIB + 4096;
static weir_any_resource* pool;
static volatile char* block;
/* The child waits for the parent to close this. */
static int go[2];

static void allocate(void) {
  void* data = NULL;
  pool = made(make_pinned_pool);
  CHECK_OK(weir_allocate_sync(REF(pool), bytes, 0, &data));
  block = memset(data, 'a', bytes);
}

static void release(void) {
  CHECK_OK(weir_deallocate_sync(REF(pool), (void*)block, bytes, 0));
  weir_any_resource_release(pool);
}

static pid_t start(void (*child)(void)) {
  char nothing;
  CHECK_OK(pipe(go));
  const pid_t id = fork();
  if (id != 0) return close(go[0]), id;
  alarm(20);
  close(go[1]);
  CHECK_EQUAL(read(go[0], &nothing, 1), 0);
  child();
  _exit(0);
}

static void finish(pid_t child) {
  int status = -1;
  close(go[1]);
  CHECK_EQUAL(waitpid(child, &status, 0), child);
  CHECK_EQUAL(status, 0);
}

static void see_the_later_write(void) { CHECK(block[0] == 'b' && block[bytes - 1] == 'a'); }

static void the_child_shares_the_pages_and_the_gpu_still_has_them(void) {
  weir_any_resource* device = made(make_device_pool);
  weir_buffer* buffer = make_buffer(REF(device), NULL, 1);
  allocate();
  const pid_t child = start(see_the_later_write);
  block[0] = 'b';
  CHECK_OK(weir_buffer_write(buffer, 0, (void*)block, 1));
  CHECK(holds(buffer, 1, 'b'));
  finish(child);
  release();
  weir_buffer_destroy(buffer);
  weir_any_resource_release(device);
}

static void overwrite_again(void) {
  CHECK_EQUAL(block[0], 'c');
  block[0] = block[3 * MIB] = 'g';
}

static void overwrite(void) {
  block[0] = block[bytes - 1] = 'c';
  finish(start(overwrite_again));
  CHECK(block[0] == 'c' && block[3 * MIB] == 'a');
}

static void the_writes_of_a_child_and_a_grandchild_stay_their_own(void) {
  allocate();
  finish(start(overwrite));
  CHECK(block[0] == 'a' && block[3 * MIB] == 'a' && block[bytes - 1] == 'a');
  release();
}

static void see_everything(void) {
  for (size_t i = 0; i < bytes; i += 4096) CHECK_EQUAL(block[i], 'a');
}

static void the_child_keeps_what_the_parent_gives_back(void) {
  allocate();
  const pid_t child = start(see_everything);
  release();
  finish(child);
}

static int open_descriptors(void) {
  int count = 0;
  DIR* folder = opendir("/proc/self/fd");
  while (readdir(folder)) ++count;
  closedir(folder);
  return count;
}

static int mappings_of_slabs(void) {
  int count = 0;
  char line[512];
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) count += strstr(line, "weir-pinned") != NULL;
  fclose(maps);
  return count;
}

static void a_slab_takes_no_descriptor_and_leaves_no_mapping(void) {
  const int before = open_descriptors();
  allocate();
  CHECK(open_descriptors() == before && mappings_of_slabs() > 0);
  release();
  CHECK_EQUAL(mappings_of_slabs(), 0);
}

static void a_limit_on_the_size_of_files_only_makes_forks_slower(void) {
  struct rlimit usual;
  CHECK_OK(getrlimit(RLIMIT_FSIZE, &usual));
  const struct rlimit low = {MIB, usual.rlim_max};
  CHECK_OK(setrlimit(RLIMIT_FSIZE, &low));
  the_writes_of_a_child_and_a_grandchild_stay_their_own();
  CHECK_OK(setrlimit(RLIMIT_FSIZE, &usual));
}

int main(void) {
  kit_init();
  RUN(the_child_shares_the_pages_and_the_gpu_still_has_them());
  RUN(the_writes_of_a_child_and_a_grandchild_stay_their_own());
  RUN(the_child_keeps_what_the_parent_gives_back());
  RUN(a_slab_takes_no_descriptor_and_leaves_no_mapping());
  RUN(a_limit_on_the_size_of_files_only_makes_forks_slower());
  return 0;
}
