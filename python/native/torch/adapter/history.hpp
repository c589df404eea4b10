// What torch.cuda.memory._record_memory_history() records.
#pragma once

#include <c10/util/ApproximateClock.h>

#include <deque>

#include "../ledger.hpp"
#include "forwarders.hpp"

namespace weir::torch {

using caching::RecordContext;
using caching::TraceEntry;

inline std::shared_ptr<c10::GatheredContext> gathered(const Context& context) {
  return std::static_pointer_cast<c10::GatheredContext>(context);
}

/// Its lock is the innermost: it is called under a ledger's and under PyTorch's allocator's.
class History final : public Listener {
 public:
  /// What the calling thread's entries are marked with.
  struct Labels {
    std::vector<std::string> compile_contexts;
    std::string metadata;
  };

  static Labels& labels() {
    // Never destroyed, since tensors are freed after their thread's variables have been.
    thread_local Labels* const labels = new Labels;
    return *labels;
  }

  void configure(bool on, caching::CreateContextFn gather, size_t most, RecordContext when,
                 bool clear, const std::vector<std::string>& skipped = {}) {
    const std::lock_guard lock(mutex_);
    if (gather) gather_ = gather;
    when_ = on && gather ? when : RecordContext::NEVER;
    most_ = std::max<size_t>(most, 1);
    skipped_ = skipped;
    is_on_ = on;
    is_wanted_ = on || !trackers_.empty();
    if (clear || !on) entries_.clear();
  }

  bool is_on() const { return is_on_; }

  void attach(caching::AllocatorTraceTracker tracker) {
    const std::lock_guard lock(mutex_);
    trackers_.push_back(std::move(tracker));
    is_wanted_ = true;
  }

  /// The call stack, if those of this level are recorded. It can take the GIL, so hold no lock.
  Context gather(RecordContext level) const { return when_ < level ? nullptr : gather_.load()(); }

  void hear(int device, Event event, Range range, weir_stream stream,
            const Context& context) override {
    if (!is_wanted_.load(std::memory_order_relaxed)) return;
    const auto as = [&](TraceEntry::Action action) {
      add(entry(action, device, range, stream, context));
    };
    switch (event) {
      case Event::allocated:
        return as(TraceEntry::ALLOC);
      case Event::freed:
        // The pool orders the reuse, so there is nothing to wait for.
        as(TraceEntry::FREE_REQUESTED);
        return as(TraceEntry::FREE_COMPLETED);
      case Event::mapped:
        return as(TraceEntry::SEGMENT_MAP);
      case Event::unmapped:
        return as(TraceEntry::SEGMENT_UNMAP);
      case Event::segment_made:
        return as(TraceEntry::SEGMENT_ALLOC);
      case Event::segment_freed:
        return as(TraceEntry::SEGMENT_FREE);
    }
  }

  TraceEntry entry(TraceEntry::Action action, int device, Range range, weir_stream stream,
                   const Context& context) const {
    TraceEntry made(action, device, range.start, range.bytes(), stream, {},
                    c10::getApproximateTime(),
                    when_ >= RecordContext::ALLOC ? gathered(context) : nullptr);
    const auto& compiled = labels().compile_contexts;
    made.compile_context_ = compiled.empty() ? "N/A" : compiled.back();
#if PYTORCH_MINOR >= 10
    made.user_metadata_ = labels().metadata;
#endif
    return made;
  }

  void add(const TraceEntry& entry) {
    if (!is_wanted_.load(std::memory_order_relaxed)) return;
    const std::lock_guard lock(mutex_);
    for (const auto& tracker : trackers_) tracker(entry);
    if (!is_on_ || is_skipped(entry.action_)) return;
    auto& entries = entries_[entry.device_];
    entries.push_back(entry);
    while (entries.size() > most_) entries.pop_front();
  }

  /// With their times in microseconds since 1970.
  std::vector<TraceEntry> entries(int device) {
    const auto nanoseconds = clock_.makeConverter();
    const std::lock_guard lock(mutex_);
    std::vector<TraceEntry> copy(entries_[device].begin(), entries_[device].end());
    for (TraceEntry& entry : copy) entry.time_.t_ = nanoseconds(entry.time_.approx_t_) / 1000;
    return copy;
  }

 private:
  bool is_skipped(TraceEntry::Action action) const {
    static constexpr const char* kNames[] = {
        "alloc",       "free_requested", "free_completed", "segment_alloc", "segment_free",
        "segment_map", "segment_unmap",  "snapshot",       "oom",           "annotate"};
    return std::find(skipped_.begin(), skipped_.end(), kNames[action]) != skipped_.end();
  }

  std::atomic<bool> is_on_{false}, is_wanted_{false};
  std::atomic<RecordContext> when_{RecordContext::NEVER};
  std::atomic<caching::CreateContextFn> gather_{nullptr};
  c10::ApproximateClockToUnixTimeConverter clock_;

  std::mutex mutex_;
  size_t most_ = 1;
  std::vector<std::string> skipped_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
  std::map<int, std::deque<TraceEntry>> entries_;
};

}  // namespace weir::torch
