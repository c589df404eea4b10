// The blocks that PyTorch has on one device or in pinned memory, and the figures that follow.
#pragma once

#include <map>
#include <unordered_map>

#include "block.hpp"
#include "counts.hpp"

namespace weir::torch {

/// The call stack of an allocation, if stacks are being recorded.
using Context = std::shared_ptr<void>;

/// A pool's addresses are mapped and unmapped. Any other resource's block is a segment to itself.
enum class Event { allocated, freed, mapped, unmapped, segment_made, segment_freed };

struct Listener {
  /// It is called under the ledger's lock, and so in the true order.
  virtual void hear(int device, Event, Range, weir_stream, const Context&) = 0;

 protected:
  ~Listener() = default;
};

/// What a ledger knows of a block. It does not keep the block alive, but only its resource.
struct Listing {
  Range range;
  Stream stream;
  Held server;
  Context context;
  bool is_in_pool;
};

/// Its lock is the innermost but for the listener's, and is not held around a call to Weir.
class Ledger {
 public:
  Ledger(int device, Listener* listener, Servers::Prepare prepare = weir_current_resource_prepare)
      : servers(device, prepare), device_(device), listener_(listener) {}

  Servers servers;

  void* allocate(std::size_t bytes, std::size_t alignment, Stream stream, Context context = {}) {
    Entry entry{Block(servers.current(), bytes, alignment, stream), std::move(context)};
    void* const ptr = entry.block.ptr();
    const auto lock = lock_up_to_date(entry.context);
    enter(entry);
    counts_.for_block(bytes, [](Tally& tally, std::int64_t amount) { tally.add(amount); });
    if (!entry.is_in_pool) tell(Event::segment_made, entry, entry.context);
    tell(Event::allocated, entry, entry.context);
    blocks_.emplace(ptr, std::move(entry));
    return ptr;
  }

  /// Gives the block's size, or 0 if it is not here.
  std::size_t free(void* ptr, const Context& context = {}, Stream current = {}) {
    std::unique_lock lock(mutex_);
    auto node = blocks_.extract(ptr);
    if (!node) return 0;
    Entry& entry = node.mapped();
    const std::size_t bytes = entry.block.bytes();
    counts_.for_block(bytes, [](Tally& tally, std::int64_t amount) { tally.remove(amount); });
    tell(Event::freed, entry, context ? context : entry.context);
    if (!entry.is_in_pool) tell(Event::segment_freed, entry, context ? context : entry.context);
    strike(entry);
    lock.unlock();
    entry.block.end_on(current);
    return bytes;
  }

  std::optional<Listing> find(const void* ptr) const {
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.find(ptr);
    return found == blocks_.end() ? std::nullopt : std::optional(found->second.listing());
  }

  /// False if the block is not here: as under PyTorch's own allocator, that is left to its owner.
  bool record_stream(void* ptr, weir_stream stream) const {
    const auto block = find(ptr);
    if (block && (stream != block->stream.handle || block->stream.life == Stream::none)) {
      check(weir_record_stream(block->server->ref(), stream, ptr));
    }
    return block.has_value();
  }

  /// Enters a segment of PyTorch's own allocator. It counts as reserved, and its blocks as PyTorch
  /// counts them: see `add_counts_of_pytorch`.
  void lend(Block segment) {
    Entry entry{std::move(segment), {}};
    const auto lock = lock_up_to_date({});
    enter(entry);
    const void* const ptr = entry.block.ptr();
    lent_.emplace(ptr, std::move(entry));
    show_changes({});
  }

  Block take_back(void* segment) {
    const std::lock_guard lock(mutex_);
    auto node = lent_.extract(segment);
    strike(node.mapped());
    show_changes({});
    return std::move(node.mapped().block);
  }

  /// The lent segment that contains an address.
  std::optional<Listing> find_lent(const void* inside) const {
    const std::lock_guard lock(mutex_);
    auto next = lent_.upper_bound(inside);
    if (next == lent_.begin()) return std::nullopt;
    const Listing segment = (--next)->second.listing();
    return Range::of(inside, 0).start < segment.range.end ? std::optional(segment) : std::nullopt;
  }

  /// For memory that PyTorch's own allocator has taken from elsewhere, or given back if negative.
  void reserve_elsewhere(std::int64_t bytes, std::int64_t segments) {
    const std::lock_guard lock(mutex_);
    count_outside_pools(bytes, segments);
  }

  /// Adds what PyTorch's own allocator has done since the last call, so that the peaks are those of
  /// the sums. Its totals only rise, so an older reading that arrives late changes nothing.
  void add_counts_of_pytorch(const Counts& theirs) {
    const std::lock_guard lock(mutex_);
    for (int kind = 0; kind < Counts::kinds; ++kind) {
      for (int pool = 0; pool < Counts::pools; ++pool) {
        const Tally& now = theirs.tallies[kind][pool];
        Tally& seen = of_pytorch_.tallies[kind][pool];
        const auto removed = std::max<std::int64_t>(now.removed - seen.removed, 0);
        const auto added = std::max<std::int64_t>(now.added - seen.added, 0);
        seen.remove(removed);
        seen.add(added);
        if (kind == Counts::reserved_bytes) continue;
        counts_.tallies[kind][pool].remove(removed);
        counts_.tallies[kind][pool].add(added);
      }
    }
    count_reserved();
  }

  /// For a block that PyTorch's own allocator is about to make and free for Weir's sake.
  void overlook_block_of_pytorch(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    of_pytorch_.for_block(bytes, [](Tally& tally, std::int64_t amount) {
      tally.add(amount);
      tally.remove(amount);
    });
  }

  /// Gives the counts as they are after `change`.
  template <class Change>
  Counts update_counts(Change change) {
    const auto lock = lock_up_to_date({});
    change(counts_);
    return counts_;
  }

  Counts counts() {
    return update_counts([](Counts&) {});
  }

  /// The pools' addresses that are not lent, and every block, at one moment.
  std::pair<Ranges, std::vector<Listing>> contents() {
    std::vector<Listing> listings;
    const auto lock = lock_up_to_date({});
    for (const auto& block : blocks_) listings.push_back(block.second.listing());
    return {shown_, std::move(listings)};
  }

 private:
  struct Entry {
    Block block;
    Context context;
    bool is_in_pool = false;

    Range range() const { return Range::of(block.ptr(), block.bytes()); }
    Listing listing() const {
      return {range(), block.stream(), block.server(), context, is_in_pool};
    }
  };

  /// Afterwards `held_` has every block that this thread had been given before.
  std::unique_lock<std::mutex> lock_up_to_date(const Context& cause) {
    const std::uint64_t version = servers.version();
    if (version == version_.load(std::memory_order_relaxed)) return std::unique_lock(mutex_);
    Ranges held = servers.held();
    std::unique_lock lock(mutex_);
    if (version > version_) {
      version_ = version;
      held_ = std::move(held);
      held_bytes_ = held_.bytes();
      count_reserved();
      show_changes(cause);
    }
    return lock;
  }

  void enter(Entry& entry) {
    entry.is_in_pool = held_.contains(entry.range().start);
    if (!entry.is_in_pool) count_outside_pools(rounded(entry.block.bytes()), 1);
  }

  void strike(const Entry& entry) {
    if (!entry.is_in_pool) count_outside_pools(-rounded(entry.block.bytes()), -1);
  }

  void count_outside_pools(std::int64_t bytes, std::int64_t segments) {
    bytes_outside_ += bytes;
    segments_outside_ += segments;
    count_reserved();
  }

  /// Weir keeps small and large blocks in the same memory, so only PyTorch has small segments.
  void count_reserved() {
    auto& reserved = counts_.tallies[Counts::reserved_bytes];
    const std::int64_t all = held_bytes_ + bytes_outside_;
    const std::int64_t small = of_pytorch_.tallies[Counts::reserved_bytes][Counts::small].current;
    counts_.segments.move_to(held_.count() + segments_outside_);
    counts_.growths += all > reserved[Counts::all].current;
    counts_.shrinks += all < reserved[Counts::all].current;
    reserved[Counts::all].move_to(all);
    reserved[Counts::small].move_to(small);
    reserved[Counts::large].move_to(all - small);
  }

  void show_changes(const Context& cause) {
    std::vector<Range> lent;
    for (const auto& segment : lent_) lent.push_back(segment.second.range());
    const Ranges before = std::exchange(shown_, held_.without(Ranges(std::move(lent))));
    if (!listener_) return;
    for (Range gone : before.without(shown_))
      listener_->hear(device_, Event::unmapped, gone, {}, cause);
    for (Range come : shown_.without(before))
      listener_->hear(device_, Event::mapped, come, {}, cause);
  }

  void tell(Event event, const Entry& entry, const Context& context) const {
    if (!listener_) return;
    const bool is_segment = event == Event::segment_made || event == Event::segment_freed;
    const Range whole = Range::of(entry.block.ptr(), rounded(entry.block.bytes()));
    listener_->hear(device_, event, is_segment ? whole : entry.range(), entry.block.stream().handle,
                    context);
  }

  const int device_;
  Listener* const listener_;
  std::atomic<std::uint64_t> version_{0};

  mutable std::mutex mutex_;
  std::unordered_map<const void*, Entry> blocks_;
  std::map<const void*, Entry> lent_;
  Ranges held_, shown_;
  std::int64_t held_bytes_ = 0, bytes_outside_ = 0, segments_outside_ = 0;
  Counts counts_, of_pytorch_;
};

}  // namespace weir::torch
