/* Buffers and a BufferResource in a forked child, and in a process that is exiting. */
#include <sys/wait.h>
#include <unistd.h>

#include "../budget/budget.h"

static weir_buffer_resource* br;
static weir_buffer* buffer;
static weir_spillable* spillable;
static weir_reservation* reservation;
static weir_scratch* scratch;
static uint64_t function;
static int calls;

static size_t count_call(void* unused, size_t bytes) {
  (void)unused, (void)bytes;
  ADD(calls, 1);
  return 0;
}

static void freeing_does_nothing_and_using_is_an_error(void) {
  const uint64_t before = kit_is_simulated() ? sim_calls(NULL) : 0;
  weir_buffer* none = NULL;
  void* data = NULL;
  CHECK_EQUAL(weir_buffer_size(buffer), MIB);
  CHECK_BAD_STATE(weir_buffer_create(DEVICE_REF(br), NULL, MIB, 0, &none));
  CHECK_BAD_STATE(weir_buffer_fill(buffer, "a", 1));
  CHECK_BAD_STATE(weir_spillable_acquire(spillable, NULL, &data));
  CHECK_BAD_STATE(weir_spillable_prefetch(spillable));
  CHECK_BAD_STATE(weir_spillable_spill_async(spillable));
  CHECK_BAD_STATE(weir_spillable_wait(spillable));
  CHECK_OK(weir_spillable_give_back(spillable, NULL));
  CHECK_OK(weir_buffer_resource_remove_spill_function(br, function));
  CHECK_OK(weir_buffer_destroy_on(buffer, NULL));
  weir_spillable_destroy(spillable);
  weir_scratch_destroy(scratch);
  weir_reservation_destroy(reservation);
  weir_buffer_resource_release(br);
  if (kit_is_simulated()) CHECK_EQUAL(sim_calls(NULL), before);
}

/* Registered before CUDA starts, like the destructor of a static, so it runs after CUDA's end. */
static void at_exit(void) {
  if (br) RUN(freeing_does_nothing_and_using_is_an_error());
}

int main(void) {
  void* data = NULL;
  int status = -1;
  atexit(at_exit);
  kit_init();
  br = make_budget(0, WITH_PINNED | WITH_THREAD);
  buffer = make_buffer(DEVICE_REF(br), NULL, MIB);
  spillable = make_spillable(br, NULL, 1, 0);
  CHECK_OK(weir_spillable_spill_async(spillable));
  reservation = reserve(br, DEVICE, MIB);
  CHECK_OK(weir_scratch_create(DEVICE_REF(br), &scratch));
  CHECK_OK(weir_scratch_reserve(scratch, NULL, MIB, &data));
  function = add_function(br, -1, count_call, NULL, NULL);
  CHECK_SOON(LOAD(calls) > 0);

  const pid_t child = fork();
  if (child == 0) {
    RUN(freeing_does_nothing_and_using_is_an_error());
    _exit(0);
  }
  CHECK_EQUAL(waitpid(child, &status, 0), child);
  CHECK_EQUAL(status, 0);
  fill_bytes(buffer, 1);
  CHECK(holds(buffer, MIB, 1));
  return 0;
}
