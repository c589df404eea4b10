/* Bytes go to the device, grow there, and come back. The buffer keeps its pool alive. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/weir.h>

static void check(weir_status status) {
  if (status != WEIR_OK) {
    fprintf(stderr, "%s\n", weir_last_error_message());
    exit(1);
  }
}

int main(void) {
  weir_any_resource* pool;
  weir_buffer* buffer;
  char text[12];

  check(weir_device_pool_create(NULL, &pool));
  check(weir_buffer_create_from(weir_any_resource_ref(pool), NULL, "hello", 5, 0, &buffer));
  weir_any_resource_release(pool);

  check(weir_buffer_resize(buffer, NULL, sizeof text));
  check(weir_buffer_write(buffer, 5, ", card", 7));
  check(weir_buffer_read(buffer, 0, text, sizeof text));
  check(weir_buffer_wait(buffer));
  weir_buffer_destroy(buffer);

  puts(text);
  return strcmp(text, "hello, card") != 0;
}
