#include <regex.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mock.h"

static char path[] = "weir log, XXXXXX";

static weir_any_resource* logging(weir_resource_ref upstream, bool auto_flush) {
  weir_any_resource* adaptor = NULL;
  CHECK_OK(weir_logging_adaptor_create(upstream, path, auto_flush, &adaptor));
  return adaptor;
}

static FILE* open_past_the_heading(void) {
  char line[200];
  FILE* log = fopen(path, "r");
  CHECK(log != NULL && fgets(line, sizeof line, log) != NULL);
  CHECK_EQUAL(strcmp(line, "Thread,Time,Action,Pointer,Size,Stream\n"), 0);
  return log;
}

/* The log from the Action column on. Checks the spelling of the two columns before it. */
static const char* actions(void) {
  static char text[4096];
  char line[200];
  regex_t opening;
  regmatch_t match;
  CHECK_EQUAL(
      regcomp(&opening, "^[1-9][0-9]*,[0-2][0-9](:[0-6][0-9]){2}\\.[0-9]{6},", REG_EXTENDED), 0);
  FILE* log = open_past_the_heading();
  for (text[0] = '\0'; fgets(line, sizeof line, log) != NULL; strcat(text, line + match.rm_eo)) {
    CHECK_EQUAL(regexec(&opening, line, 1, &match, 0), 0);
    CHECK(strlen(text) + strlen(line) < sizeof text);
  }
  fclose(log);
  regfree(&opening);
  return text;
}

static int rows(void) {
  int count = 0;
  for (const char* letter = actions(); *letter != '\0'; ++letter) count += *letter == '\n';
  return count;
}

static void in_a_child(void (*work)(void)) {
  int status = 0;
  const pid_t child = fork();
  if (child == 0) {
    work();
    exit(0);
  }
  CHECK_EQUAL(waitpid(child, &status, 0), child);
  CHECK_EQUAL(status, 0);
}

static void rows_are_spelled_as_rmm_spells_them(void) {
  mock upstream = {.capacity = 1000};
  weir_any_resource* adaptor = logging(mock_ref(&upstream), false);
  void* block = NULL;
  char expected[300];
  long thread = 0;
  CHECK_OK(weir_allocate(ref_of(adaptor), STREAM_A, 100, 0, &block));
  CHECK_EQUAL(refusal(adaptor, 1000), WEIR_ERROR_OUT_OF_MEMORY);
  upstream.free_status = WEIR_ERROR_INVALID_ARGUMENT;
  CHECK(weir_deallocate_sync(ref_of(adaptor), block, 99, 0) != WEIR_OK);
  upstream.free_status = WEIR_OK;
  snprintf(expected, sizeof expected,
           "allocate,%p,100,0xabc0\nallocate failure,(nil),1000,0\nfree,%p,100,0x2\n", block,
           block);
  CHECK_OK(weir_deallocate(ref_of(adaptor), (weir_stream)0x2, block, 100, 0));
  CHECK_OK(weir_logging_adaptor_flush(ref_of(adaptor)));
  CHECK_EQUAL(strcmp(actions(), expected), 0);
  FILE* log = open_past_the_heading();
  CHECK_EQUAL(fscanf(log, "%ld", &thread), 1);
  CHECK_EQUAL(thread, getpid());
  fclose(log);
  weir_any_resource_release(adaptor);
}

static void rows_are_written_at_once_with_auto_flush_and_otherwise_by_release(void) {
  for (int auto_flush = 0; auto_flush < 2; ++auto_flush) {
    mock upstream = {0};
    weir_any_resource* adaptor = logging(mock_ref(&upstream), auto_flush);
    give(adaptor, take(adaptor, 8), 8);
    CHECK_EQUAL(rows(), auto_flush ? 2 : 0);
    weir_any_resource_release(adaptor);
    CHECK_EQUAL(rows(), 2);
  }
}

static weir_any_resource* lasting;
static void* lasting_block;

static void free_the_lasting_block(void) { give(lasting, lasting_block, 8); }

static void log_and_never_release(void) {
  static mock upstream;
  lasting = logging(mock_ref(&upstream), false);
  lasting_block = take(lasting, 8);
}

static void log_and_free_after_weirs_exit_handler(void) {
  atexit(free_the_lasting_block);
  log_and_never_release();
}

/* Runs first: Weir's exit handler must be registered after the child's own. */
static void the_log_is_complete_at_exit_without_a_release(void) {
  in_a_child(log_and_never_release);
  CHECK_EQUAL(rows(), 1);
  in_a_child(log_and_free_after_weirs_exit_handler);
  CHECK_EQUAL(rows(), 2);
}

static void a_forked_child_neither_repeats_nor_adds_rows(void) {
  log_and_never_release();
  in_a_child(free_the_lasting_block);
  free_the_lasting_block();
  weir_any_resource_release(lasting);
  CHECK_EQUAL(rows(), 2);
}

static void adaptors_with_one_file_share_it(void) {
  mock upstream = {0};
  char other_spelling[sizeof path + 2];
  snprintf(other_spelling, sizeof other_spelling, "./%s", path);
  weir_any_resource *first = logging(mock_ref(&upstream), true), *second = NULL;
  void* block = take(first, 8);
  CHECK_OK(weir_logging_adaptor_create(mock_ref(&upstream), other_spelling, false, &second));
  give(second, take(second, 8), 8);
  weir_any_resource_release(second);
  give(first, block, 8);
  weir_any_resource_release(first);
  CHECK_EQUAL(rows(), 4);
}

static void a_null_path_means_rmms_variable(void) {
  mock upstream = {0};
  weir_any_resource* adaptor = NULL;
  unsetenv("RMM_LOG_FILE");
  CHECK_EQUAL(weir_logging_adaptor_create(mock_ref(&upstream), NULL, true, &adaptor),
              WEIR_ERROR_INVALID_ARGUMENT);
  CHECK_MESSAGE_HAS("RMM_LOG_FILE");
  setenv("RMM_LOG_FILE", path, 1);
  CHECK_OK(weir_logging_adaptor_create(mock_ref(&upstream), NULL, true, &adaptor));
  give(adaptor, take(adaptor, 8), 8);
  CHECK_EQUAL(rows(), 2);
  weir_any_resource_release(adaptor);
}

static void a_path_that_cannot_be_written_is_named(void) {
  const char* const paths[] = {"no such folder/log.csv", ".", "/dev/full"};
  mock upstream = {0};
  weir_any_resource* adaptor = NULL;
  for (int i = 0; i < 3; ++i) {
    CHECK_EQUAL(weir_logging_adaptor_create(mock_ref(&upstream), paths[i], false, &adaptor),
                WEIR_ERROR_IO);
    CHECK_MESSAGE_HAS(paths[i]);
  }
}

static void a_failed_write_fails_the_flush_but_no_allocation(void) {
  const struct rlimit small_files = {4096, 4096};
  mock upstream = {0};
  weir_any_resource* adaptor = logging(mock_ref(&upstream), false);
  signal(SIGXFSZ, SIG_IGN);
  CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &small_files), 0);
  churn(adaptor);
  CHECK_EQUAL(weir_logging_adaptor_flush(ref_of(adaptor)), WEIR_ERROR_IO);
  CHECK_MESSAGE_HAS(path);
  weir_any_resource_release(adaptor);
}

/* Hands its one block on before its free has returned, as it might to another thread. */
static weir_status one_slot_allocate(void* slot, size_t bytes, size_t alignment, void** out) {
  (void)bytes, (void)alignment;
  *out = slot;
  return WEIR_OK;
}

static weir_status one_slot_free(void* slot, void* ptr, size_t bytes, size_t alignment) {
  (void)slot, (void)ptr, (void)alignment;
  if (bytes == 1) take(lasting, 2);
  return WEIR_OK;
}

static void a_free_is_logged_before_the_reuse_of_its_memory(void) {
  const weir_resource_vtable table = {.struct_size = sizeof table,
                                      .allocate_sync = one_slot_allocate,
                                      .deallocate_sync = one_slot_free};
  weir_any_resource* upstream = NULL;
  CHECK_OK(weir_user_resource_create((void*)0x1000, &table, &upstream));
  lasting = logging(ref_of(upstream), true);
  give(lasting, take(lasting, 1), 1);
  CHECK_EQUAL(strcmp(actions(), "allocate,0x1000,1,0\nfree,0x1000,1,0\nallocate,0x1000,2,0\n"), 0);
  weir_any_resource_release(lasting);
  weir_any_resource_release(upstream);
}

static void rows_from_many_threads_are_whole_and_all_there(void) {
  weir_any_resource* host = make_host();
  weir_any_resource* adaptor = logging(ref_of(host), false);
  on_threads(churn, adaptor);
  weir_any_resource_release(adaptor);
  weir_any_resource_release(host);
  FILE* log = open_past_the_heading();
  char action[20];
  int live = 0, count = 0;
  while (fscanf(log, "%*d,%*d:%*d:%*d.%*d,%19[a-z],%*x,256,0\n", action) == 1) {
    live += strcmp(action, "allocate") == 0 ? 1 : -1;
    CHECK(live >= 0 && live <= THREADS);
    ++count;
  }
  fclose(log);
  CHECK_EQUAL(count, 2 * THREADS * CHURN_ROUNDS);
}

int main(void) {
  CHECK_EQUAL(close(mkstemp(path)), 0);
  RUN(the_log_is_complete_at_exit_without_a_release());
  RUN(rows_are_spelled_as_rmm_spells_them());
  RUN(rows_are_written_at_once_with_auto_flush_and_otherwise_by_release());
  RUN(a_forked_child_neither_repeats_nor_adds_rows());
  RUN(adaptors_with_one_file_share_it());
  RUN(a_null_path_means_rmms_variable());
  RUN(a_path_that_cannot_be_written_is_named());
  RUN(in_a_child(a_failed_write_fails_the_flush_but_no_allocation));
  RUN(a_free_is_logged_before_the_reuse_of_its_memory());
  RUN(rows_from_many_threads_are_whole_and_all_there());
  return remove(path);
}
