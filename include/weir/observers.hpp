// Adaptors that watch a resource's traffic, on the same terms as those in adaptors.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>
#include <weir/detail/adaptor.hpp>

namespace weir {

using allocation_counters = weir_allocation_counters;

/// Counts bytes and blocks, in scopes that may nest or overlap.
template <class Upstream>
class statistics_adaptor : public detail::adaptor<Upstream> {
 public:
  explicit statistics_adaptor(Upstream upstream)
      : statistics_adaptor::adaptor(weir_statistics_adaptor_create, upstream) {}

  /// Those of the innermost scope, which is this thread's if it has one open.
  allocation_counters counters() const { return ask(weir_statistics_adaptor_get_counters); }

  /// Opens a scope, and gives the counters of the one around it.
  allocation_counters push_scope() const { return ask(weir_statistics_adaptor_push_scope); }

  /// Closes the innermost scope, and gives its counters.
  allocation_counters pop_scope() const { return ask(weir_statistics_adaptor_pop_scope); }

  /// Opens a scope and gives its id, for tasks that overlap on one thread or move between threads.
  [[nodiscard]] std::uint64_t open_scope() const {
    return detail::result_of<std::uint64_t>(weir_statistics_adaptor_open_scope,
                                            this->native_handle());
  }

  allocation_counters close_scope(std::uint64_t id) const {
    return detail::struct_of<allocation_counters>(weir_statistics_adaptor_close_scope,
                                                  this->native_handle(), id);
  }

 private:
  allocation_counters ask(weir_status (*function)(weir_resource_ref, allocation_counters*)) const {
    return detail::struct_of<allocation_counters>(function, this->native_handle());
  }
};

struct tracked_block {
  void* ptr;
  std::size_t bytes;
  std::size_t alignment;
  /// It may since have been destroyed; null for a synchronous allocation.
  weir_stream stream;
  /// Empty unless stacks are captured.
  std::string stack;
  std::string label;
};

/// Labels this thread's allocations while it lives, for tracking adaptors, leak reports and
/// snapshots. It then restores the label before.
class allocation_label {
 public:
  explicit allocation_label(const std::string& text) : outer_(weir_allocation_label()) {
    check(weir_set_allocation_label(text.c_str()));
  }

  allocation_label(const allocation_label&) = delete;
  allocation_label& operator=(const allocation_label&) = delete;
  ~allocation_label() { (void)weir_set_allocation_label(outer_.c_str()); }

 private:
  std::string outer_;
};

/// Remembers each outstanding block.
template <class Upstream>
class tracking_adaptor : public detail::adaptor<Upstream> {
 public:
  explicit tracking_adaptor(Upstream upstream, bool capture_stacks = false)
      : tracking_adaptor::adaptor(weir_tracking_adaptor_create, upstream, capture_stacks) {}

  /// Oldest first.
  std::vector<tracked_block> outstanding() const {
    std::vector<tracked_block> blocks;
    check(weir_tracking_adaptor_visit(this->native_handle(), append, &blocks));
    return blocks;
  }

  std::string report() const {
    return detail::text_of(weir_tracking_adaptor_report, this->native_handle());
  }

 private:
  static weir_status append(void* blocks, const weir_tracked_block* block) noexcept {
    return detail::contain([&] {
      static_cast<std::vector<tracked_block>*>(blocks)->push_back(
          {block->ptr, block->bytes, block->alignment, block->stream,
           block->stack ? block->stack : "", block->label ? block->label : ""});
    });
  }
};

/// Logs each allocation, failure and free in RMM's CSV format.
template <class Upstream>
class logging_adaptor : public detail::adaptor<Upstream> {
 public:
  /// To the file that the variable RMM_LOG_FILE names.
  explicit logging_adaptor(Upstream upstream)
      : logging_adaptor::adaptor(weir_logging_adaptor_create, upstream, nullptr, false) {}

  logging_adaptor(Upstream upstream, const std::string& path, bool auto_flush = false)
      : logging_adaptor::adaptor(weir_logging_adaptor_create, upstream, path.c_str(), auto_flush) {}

  void flush() const { check(weir_logging_adaptor_flush(this->native_handle())); }
};

}  // namespace weir
