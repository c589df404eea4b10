/* `weir replay` reads back what the logging adaptor writes. */
#include <unistd.h>

#include "mock.h"

static void* churn_with_a_failure(void* adaptor) {
  CHECK_EQUAL(refusal(adaptor, 2 * MIB), WEIR_ERROR_OUT_OF_MEMORY);
  return churn(adaptor);
}

static void write_log(const char* path) {
  weir_any_resource *pool = NULL, *limited = NULL, *adaptor = NULL;
  void* block = NULL;
  CHECK_OK(weir_device_pool_create(NULL, &pool));
  CHECK_OK(weir_limit_adaptor_create(ref_of(pool), MIB, 0, &limited));
  CHECK_OK(weir_logging_adaptor_create(ref_of(limited), path, false, &adaptor));
  on_threads(churn_with_a_failure, adaptor);
  CHECK_OK(weir_allocate(ref_of(adaptor), (weir_stream)0x1, MIB, 0, &block));
  CHECK_OK(weir_deallocate(ref_of(adaptor), (weir_stream)0x1, block, MIB, 0));
  weir_any_resource_release(adaptor);
  weir_any_resource_release(limited);
  weir_any_resource_release(pool);
}

static long figure(const char* json, const char* quoted_key) {
  const char* found = strstr(json, quoted_key);
  CHECK(found != NULL);
  return atol(strchr(found, ':') + 1);
}

int main(void) {
  char path[] = "weir-log-XXXXXX", command[100], json[4096] = {0};
  const char* weir = getenv("WEIR_COMMAND");
  if (weir == NULL || access(weir, X_OK) != 0) skip("the weir command was not built");
  skip_without_driver();
  CHECK_EQUAL(close(mkstemp(path)), 0);
  write_log(path);
  snprintf(command, sizeof command, "\"$WEIR_COMMAND\" replay --json %s", path);
  FILE* output = popen(command, "r");
  CHECK(fread(json, 1, sizeof json - 1, output) > 0);
  puts(json);
  CHECK_EQUAL(pclose(output), 0);
  CHECK_EQUAL(figure(json, "\"allocations\""), THREADS * CHURN_ROUNDS + 1);
  CHECK_EQUAL(figure(json, "\"frees\""), THREADS * CHURN_ROUNDS + 1);
  CHECK_EQUAL(figure(json, "\"failed_allocations\""), THREADS);
  CHECK_EQUAL(figure(json, "\"unmatched_frees\""), 0);
  CHECK_EQUAL(figure(json, "\"peak_live_bytes\""), MIB);
  return remove(path);
}
