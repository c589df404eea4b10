// The functions behind PyTorch's plug-in allocator, for where the adapter cannot be built.
#include "error.hpp"
#include "ledger.hpp"
#include "per_device.hpp"

#define HOOK extern "C" __attribute__((visibility("default")))

using namespace weir::torch;

namespace {

PerDevice<Ledger>& ledgers = *new PerDevice<Ledger>;

bool all_devices_are_peers_of(int device) {
  const auto can_access = driver_function<int(int*, int, int)>("cuDeviceCanAccessPeer");
  int can = 1;
  // The driver refuses the ordinal after the last.
  for (int other = 0; can; ++other) {
    if (other != device && can_access(&can, other, device) != 0) return true;
  }
  return false;
}

/// PyTorch copies a plug-in's tensors with cudaMemcpyAsync, which does not reach mapped pages from
/// a device that is no peer. On such a machine, the default pool is therefore on slabs.
weir_status prepare(int device, weir_any_resource** out) {
  size_t free = 0, total = 0;
  // This starts the driver.
  check(weir_device_get_memory(device, &free, &total));
  if (!all_devices_are_peers_of(device)) {
    static std::recursive_mutex choosing;
    const std::lock_guard lock(choosing);
    const Server chosen(weir_current_resource_get, device);
    if (!chosen.is(Server(weir_current_resource_prepare, device))) {
      const Server plain(weir_device_resource_create, device);
      check(weir_current_resource_set(device,
                                      Server(weir_slab_pool_create, plain.ref(), nullptr).ref()));
    }
  }
  return weir_current_resource_prepare(device, out);
}

Ledger& ledger_of(int device) { return ledgers.at(device, nullptr, prepare); }

/// The hook is given a bare handle. PyTorch's id for it is known if it is the current stream.
Stream identify(weir_stream handle, int device) {
  struct CudaStream {
    std::int8_t type, device;
    std::int64_t id;
  };
  static void* const library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [](const char* name) { return library ? dlsym(library, name) : nullptr; };
  static const auto current =
      reinterpret_cast<CudaStream (*)(std::int8_t)>(find("_ZN3c104cuda20getCurrentCUDAStreamEa"));
  static const auto handle_of = reinterpret_cast<weir_stream (*)(const CudaStream*)>(
      find("_ZNK3c104cuda10CUDAStream6streamEv"));
  if (!handle || !current || !handle_of) return Stream::with_id(handle, 0);
  const CudaStream stream = current(device);
  return Stream::with_id(handle, handle_of(&stream) == handle ? stream.id : 0);
}

}  // namespace

HOOK void* weir_torch_allocate(size_t bytes, int device, weir_stream stream) {
  if (bytes == 0) return nullptr;
  Ledger& ledger = ledger_of(device);
  try {
    return ledger.allocate(bytes, kAlignment, identify(stream, device));
  } catch (const Failure& failure) {
    if (!failure.is_out_of_memory()) throw;
    ledger.update_counts([](Counts& counts) { ++counts.failures; });
    // Programs that look for a smaller batch size match on these first words.
    const std::string message = std::string("CUDA out of memory. ") + failure.what();
    throw_with_these_strings(message.c_str());
    throw_with_old_strings(message.c_str());
    throw std::runtime_error(message);
  }
}

// Some releases pass another size than the allocation's, and a stream that has been destroyed.
HOOK void weir_torch_free(void* ptr, size_t, int device, weir_stream) noexcept {
  if (ptr) ledger_of(device).free(ptr);
}

HOOK void weir_torch_record_stream(void* ptr, weir_stream stream) {
  ledgers.find([&](const Ledger& ledger) { return ledger.record_stream(ptr, stream); });
}

HOOK void weir_torch_empty_cache() {
  ledgers.for_each([](Ledger& ledger) { ledger.servers.trim(); });
}

HOOK void weir_torch_set_memory_fraction(double fraction, int device) {
  ledger_of(device).servers.set_fraction(fraction);
}

// The rest is called from Python, with a device that it has checked.

HOOK void weir_torch_get_counts(int device, Counts* out) noexcept {
  *out = ledger_of(device).counts();
}

HOOK void weir_torch_reset_peaks(int device) noexcept {
  ledger_of(device).update_counts([](Counts& counts) { counts.reset_peaks(); });
}

HOOK void weir_torch_reset_totals(int device) noexcept {
  ledger_of(device).update_counts([](Counts& counts) { counts.reset_totals(); });
}

HOOK weir_status weir_torch_get_memory_fraction(int device, double* out) noexcept {
  try {
    *out = ledger_of(device).servers.fraction();
    return WEIR_OK;
  } catch (const Failure& failure) {
    return failure.status;
  }
}
