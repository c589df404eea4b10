/* What WEIR_DEBUG writes: logs, snapshots on running out of memory, and leak reports. */
#include <glob.h>
#include <unistd.h>

#include "switched.h"

static char folder[] = "weir-debug-XXXXXX";

static const char* read_all(FILE* file) {
  static char text[1 << 16];
  CHECK(file != NULL);
  rewind(file);
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return text;
}

/* Reads and removes this process's one file whose name ends so. NULL if there is none. */
static const char* collect(const char* ending) {
  char pattern[200];
  glob_t found;
  snprintf(pattern, sizeof pattern, "%s/weir-%d-%s", folder, getpid(), ending);
  if (glob(pattern, 0, NULL, &found) == GLOB_NOMATCH) return NULL;
  CHECK_EQUAL(found.gl_pathc, 1);
  const char* text = read_all(fopen(found.gl_pathv[0], "r"));
  CHECK_EQUAL(remove(found.gl_pathv[0]), 0);
  globfree(&found);
  return text;
}

static void each_pool_has_a_log_that_a_crash_would_not_cut(void) {
  weir_any_resource *pool = pool_under(" Log ,", WEIR_UNLIMITED), *pinned = NULL, *driver = NULL;
  CHECK_OK(make_pinned_pool(&pinned));
  CHECK_OK(make_driver_pool(&driver));
  weir_any_resource* const pools[] = {pool, pinned, driver};
  const char* const names[] = {"device-pool-*.csv", "pinned-pool-*.csv", "driver-pool-*.csv"};
  for (int i = 0; i < 3; ++i) {
    void* block = take(pools[i], NULL, 100 + i);
    const char* log = collect(names[i]);
    CHECK_HAS(log, "Thread,Time,Action,Pointer,Size,Stream\n");
    CHECK_HAS(log, ",allocate,%p,%d,0\n", block, 100 + i);
    give(pools[i], NULL, block, 100 + i);
    weir_any_resource_release(pools[i]);
  }
}

static void equal_resources_stay_equal_and_share_a_log(void) {
  weir_any_resource *earlier = NULL, *first = NULL, *current = NULL;
  setenv("WEIR_DEBUG", "", 1);
  CHECK_OK(make_device(&earlier));
  setenv("WEIR_DEBUG", "log", 1);
  CHECK_OK(make_device(&first));
  void* block = take(first, NULL, 100);
  CHECK(weir_resource_equal(weir_any_resource_ref(earlier), weir_any_resource_ref(first)));
  weir_any_resource_release(first);
  CHECK_OK(make_device(&first));
  CHECK_OK(weir_current_resource_get(0, &current));
  CHECK(weir_resource_equal(weir_any_resource_ref(current), weir_any_resource_ref(first)));
  give(current, NULL, block, 100);
  const char* log = collect("device-0.csv");
  CHECK_HAS(log, ",allocate,%p,100,0\n", block);
  CHECK_HAS(log, ",free,%p,100,0\n", block);
  weir_any_resource_release(earlier);
  weir_any_resource_release(first);
  weir_any_resource_release(current);
}

static void the_program_cannot_see_the_layers(void) {
  weir_any_resource* pool = pool_under("leaks poison snapshot", WEIR_UNLIMITED);
  const weir_resource_ref ref = weir_any_resource_ref(pool);
  weir_resource_ref upstream;
  size_t blocks = 0, bytes = 0;
  CHECK_EQUAL(weir_resource_get_upstream(ref, &upstream), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(weir_tracking_adaptor_get_outstanding(ref, &blocks, &bytes),
              WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_EQUAL(statistics_of(ref).live_bytes, 0);
  weir_any_resource_release(pool);
}

static void running_out_of_memory_leaves_the_latest_snapshot(void) {
  weir_any_resource* pool = pool_under("snapshot", 8 * MIB);
  const weir_resource_ref ref = weir_any_resource_ref(pool);
  void* refused = NULL;
  CHECK_OK(weir_set_allocation_label("weights"));
  void* block = take(pool, NULL, 6 * MIB);
  CHECK_OK(weir_set_allocation_label(NULL));
  CHECK(collect("*.json") == NULL);
  CHECK_EQUAL(weir_allocate(ref, NULL, 5 * MIB, 0, &refused), WEIR_ERROR_OUT_OF_MEMORY);
  CHECK_EQUAL(weir_allocate_sync(ref, 4 * MIB, 512, &refused), WEIR_ERROR_OUT_OF_MEMORY);
  const char* json = collect("device-pool-*.json");
  CHECK_HAS(json, "\"failure\":{\"bytes\":4194304,\"alignment\":512,\"message\":\"%s\"}",
            weir_last_error_message());
  CHECK_HAS(json, "\"label\":\"weights\"");
  give(pool, NULL, block, 6 * MIB);
  weir_any_resource_release(pool);
}

__attribute__((noinline)) void the_forgetful_caller(const weir_any_resource* pool, size_t bytes) {
  CHECK(take(pool, NULL, bytes) != NULL);
}

static void leaks_are_reported_with_sizes_labels_and_stacks(void) {
  weir_any_resource* pool = pool_under("leaks", WEIR_UNLIMITED);
  the_forgetful_caller(pool, 7);
  CHECK_OK(weir_set_allocation_label("join"));
  for (int i = 0; i < 2; ++i) the_forgetful_caller(pool, 500);
  give(pool, NULL, take(pool, NULL, 9999), 9999);
  FILE* captured = tmpfile();
  const int saved = dup(STDERR_FILENO);
  dup2(fileno(captured), STDERR_FILENO);
  weir_any_resource_release(pool);
  dup2(saved, STDERR_FILENO);
  const char* report = read_all(captured);
  CHECK_HAS(
      report,
      "1007 bytes leaked in 3 block(s)\n  1000 B in 2 block(s) \"join\"\n  7 B in 1 block(s)\n");
  CHECK_HAS(report, ": 500 B \"join\"\n");
  CHECK_HAS(report, "the_forgetful_caller");
  CHECK(strstr(report, "weir::") == NULL);
  printf("%.600s\n", report);
}

static void a_bad_variable_is_an_error_that_names_it(void) {
  weir_any_resource* pool = NULL;
  setenv("WEIR_DEBUG", "log,leak", 1);
  CHECK_EQUAL(make_device_pool(&pool), WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("WEIR_DEBUG has \"leak\"");
  setenv("WEIR_DEBUG", "snapshot", 1);
  setenv("WEIR_DEBUG_DIR", "/dev/null/below", 1);
  CHECK_EQUAL(make_device_pool(&pool), WEIR_ERROR_IO);
  CHECK_MESSAGE_HAS("WEIR_DEBUG_DIR");
}

int main(void) {
  skip_without_driver();
  CHECK(mkdtemp(folder) != NULL);
  CHECK_EQUAL(rmdir(folder), 0); /* Weir makes it again. */
  setenv("WEIR_DEBUG_DIR", folder, 1);
  RUN(each_pool_has_a_log_that_a_crash_would_not_cut());
  RUN(equal_resources_stay_equal_and_share_a_log());
  RUN(the_program_cannot_see_the_layers());
  RUN(running_out_of_memory_leaves_the_latest_snapshot());
  RUN(leaks_are_reported_with_sizes_labels_and_stacks());
  RUN(a_bad_variable_is_an_error_that_names_it());
  CHECK_EQUAL(rmdir(folder), 0);
  return 0;
}
