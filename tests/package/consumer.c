/* Uses the library that it was built against. It needs no driver. */
#include <stdio.h>
#include <weir/weir.h>

int main(void) {
  weir_any_resource* host = NULL;
  void* block = NULL;
  if (weir_version() != WEIR_VERSION) {
    fprintf(stderr, "the library is version %u, the header %d\n", weir_version(), WEIR_VERSION);
    return 1;
  }
  if (weir_host_resource_create(&host) != WEIR_OK ||
      weir_allocate_sync(weir_any_resource_ref(host), 64, 0, &block) != WEIR_OK ||
      weir_deallocate_sync(weir_any_resource_ref(host), block, 64, 0) != WEIR_OK) {
    fprintf(stderr, "%s\n", weir_last_error_message());
    return 1;
  }
  weir_any_resource_release(host);
  return 0;
}
