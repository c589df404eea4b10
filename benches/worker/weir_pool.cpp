// Weir, through its installed shared library.
#include <weir/weir.h>

#include <stdexcept>
#include <utility>
#include <vector>

#include "allocator.hpp"

namespace bench {
namespace {

void check(weir_status status) {
  if (status != WEIR_OK) throw std::runtime_error(weir_last_error_message());
}

weir_any_resource* adapt(weir_resource_ref pool, const std::string& name) {
  weir_any_resource* adaptor = nullptr;
  check(name == "limit"      ? weir_limit_adaptor_create(pool, GiB, 0, &adaptor)
        : name == "tracking" ? weir_tracking_adaptor_create(pool, false, &adaptor)
                             : weir_statistics_adaptor_create(pool, &adaptor));
  return adaptor;
}

class WeirPool final : public Allocator {
 public:
  explicit WeirPool(const Settings& settings) {
    weir_pool_properties* properties = nullptr;
    check(weir_pool_properties_create(&properties));
    const std::unique_ptr<weir_pool_properties, void (*)(weir_pool_properties*)> owner(
        properties, weir_pool_properties_destroy);
    if (settings.limit != 0) check(weir_pool_properties_set_max_size(properties, settings.limit));
    if (settings.compact) check(weir_pool_properties_set_compact(properties, true));
    if (settings.page_size != 0) {
      check(weir_pool_properties_set_page_size(properties, settings.page_size));
    }
    check(settings.pinned ? weir_pinned_pool_create(properties, &pool_)
                          : weir_device_pool_create(properties, &pool_));
    ref_ = weir_any_resource_ref(pool_);
    if (!settings.adaptor.empty()) {
      weir_any_resource_release(std::exchange(pool_, adapt(ref_, settings.adaptor)));
      ref_ = weir_any_resource_ref(pool_);
    }
  }

  ~WeirPool() override {
    for (const Stream stream : registered_) weir_stream_unregister(stream);
    weir_any_resource_release(pool_);
  }

  void promise(Stream stream) override {
    check(weir_stream_register(stream, WEIR_STREAM_NEVER_CAPTURED));
    registered_.push_back(stream);
  }

  void* allocate(Stream stream, std::size_t bytes) override {
    void* pointer = nullptr;
    const weir_status status = weir_allocate(ref_, stream, bytes, 0, &pointer);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) return nullptr;
    check(status);
    return pointer;
  }

  void deallocate(Stream stream, void* pointer, std::size_t bytes) override {
    check(weir_deallocate(ref_, stream, pointer, bytes, 0));
  }

  std::size_t peak_held() override {
    weir_pool_statistics statistics{};
    statistics.struct_size = sizeof statistics;
    check(weir_pool_get_statistics(ref_, &statistics));
    return statistics.peak_held_bytes;
  }

 private:
  weir_any_resource* pool_ = nullptr;
  weir_resource_ref ref_{};
  std::vector<Stream> registered_;
};

}  // namespace

std::unique_ptr<Allocator> make_weir(const Settings& settings) {
  return std::make_unique<WeirPool>(settings);
}

}  // namespace bench
