// Stands for another project's extension module.
#include <weir/weir.h>

#include <memory>

static std::unique_ptr<weir_buffer, decltype(&weir_buffer_destroy)> kept(nullptr,
                                                                         weir_buffer_destroy);

extern "C" weir_status keep_buffer(int bytes) {
  weir_any_resource* current = nullptr;
  if (weir_status status = weir_current_resource_get(-1, &current)) return status;
  weir_buffer* buffer = nullptr;
  weir_status status =
      weir_buffer_create(weir_any_resource_ref(current), nullptr, bytes, 0, &buffer);
  kept.reset(buffer);
  weir_any_resource_release(current);
  return status;
}

extern "C" weir_status make_a_pool_current() {
  weir_any_resource* pool = nullptr;
  if (weir_status status = weir_device_pool_create(nullptr, &pool)) return status;
  weir_status status = weir_current_resource_set(-1, weir_any_resource_ref(pool));
  weir_any_resource_release(pool);
  return status;
}
