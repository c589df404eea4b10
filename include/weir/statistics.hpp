// A BufferResource's statistics and memory scopes. weir.h describes each call.
#pragma once

#include <string>
#include <utility>
#include <vector>
#include <weir/resource_ref.hpp>

namespace weir {

using statistic = weir_statistic;
using memory_record = weir_memory_record;

/// How a report entry shows its figures.
enum class formatter : weir_formatter {
  plain = WEIR_FORMAT_DEFAULT,
  bytes = WEIR_FORMAT_BYTES,
  duration = WEIR_FORMAT_DURATION,
  hit_rate = WEIR_FORMAT_HIT_RATE,
  memory_throughput = WEIR_FORMAT_MEMORY_THROUGHPUT,
};

/// Named figures, for BufferResources to share. Copies share them.
class statistics {
 public:
  statistics() : statistics(true) {}
  explicit statistics(bool enabled)
      : c_(detail::result_of<weir_statistics*>(weir_statistics_create, enabled)) {}

  /// Becomes another owner.
  explicit statistics(const weir_statistics* native)
      : c_(detail::result_of<weir_statistics*>(weir_statistics_clone, native)) {}

  bool is_enabled() const noexcept { return weir_statistics_is_enabled(c_.get()); }
  void set_enabled(bool enabled) const { check(weir_statistics_set_enabled(c_.get(), enabled)); }
  void clear() const { check(weir_statistics_clear(c_.get())); }

  void add(const std::string& name, double value) const {
    check(weir_statistics_add(c_.get(), name.c_str(), value));
  }

  statistic get(const std::string& name) const {
    return detail::struct_of<statistic>(weir_statistics_get, c_.get(), name.c_str());
  }

  memory_record get_scope(const std::string& name) const {
    return detail::struct_of<memory_record>(weir_statistics_get_scope, c_.get(), name.c_str());
  }

  void add_report_entry(const std::string& name, const std::vector<std::string>& figures,
                        formatter format) const {
    std::vector<const char*> names;
    for (const auto& figure : figures) names.push_back(figure.c_str());
    check(weir_statistics_add_report_entry(c_.get(), name.c_str(), names.data(), names.size(),
                                           static_cast<weir_formatter>(format)));
  }

  void merge(const statistics& other) const {
    check(weir_statistics_merge(c_.get(), other.c_.get()));
  }

  std::string serialize() const { return detail::text_of(weir_statistics_serialize, c_.get()); }

  static statistics deserialize(const std::string& serialized) {
    const detail::unique<weir_statistics, weir_statistics_release> made(
        detail::result_of<weir_statistics*>(weir_statistics_deserialize, serialized.c_str()));
    return statistics(made.get());
  }

  /// For people. Each of a BufferResource's resources that is given adds a row.
  std::string report(const std::vector<resource_ref<>>& resources = {}) const {
    std::vector<weir_resource_ref> natives;
    for (const auto& resource : resources) natives.push_back(resource.native_handle());
    return detail::text_of(weir_statistics_report, c_.get(), natives.data(), natives.size());
  }

  std::string to_json() const { return detail::text_of(weir_statistics_to_json, c_.get()); }

  const weir_statistics* native_handle() const noexcept { return c_.get(); }

 private:
  detail::counted<weir_statistics, weir_statistics_clone, weir_statistics_release> c_;
};

/// All that one of a BufferResource's resources has served.
inline memory_record get_memory_record(resource_ref<> resource) {
  return detail::struct_of<memory_record>(weir_memory_record_get, resource.native_handle());
}

/// Records what this thread allocates from one of a BufferResource's resources, which it borrows,
/// until it ends. Scopes nest, and each ends on the thread that began it.
class memory_scope {
 public:
  memory_scope(resource_ref<> resource, statistics destination, std::string name)
      : resource_(resource), destination_(std::move(destination)), name_(std::move(name)) {
    check(weir_memory_scope_push(resource_.native_handle()));
  }

  memory_scope(const memory_scope&) = delete;
  memory_scope& operator=(const memory_scope&) = delete;

  ~memory_scope() {
    if (open_) (void)finish(nullptr);
  }

  /// Ends the scope before its destructor would.
  memory_record end() {
    if (!open_) throw error(WEIR_ERROR_INVALID_STATE, "the memory scope has ended already");
    return detail::struct_of<memory_record>([this](memory_record* out) { return finish(out); });
  }

 private:
  weir_status finish(memory_record* out) noexcept {
    const weir_status status = weir_memory_scope_pop(
        resource_.native_handle(), destination_.native_handle(), name_.c_str(), out);
    open_ = status != WEIR_OK;
    return status;
  }

  resource_ref<> resource_;
  statistics destination_;
  std::string name_;
  bool open_ = true;
};

}  // namespace weir
