// One allocation, and the rule for freeing it.
#pragma once

#include <cstdio>

#include "servers.hpp"

namespace weir::torch {

struct Stream {
  /// PyTorch never destroys the streams of its own pool. It lets a tensor outlive any other.
  enum Life { lasting, fleeting, none };

  weir_stream handle = nullptr;
  Life life = none;

  /// PyTorch numbers the default stream 0 and its pool's oddly. Any other has its handle for an id.
  static Stream with_id(weir_stream handle, std::int64_t id) {
    return {handle, !handle || id % 2 != 0 ? lasting : fleeting};
  }
};

class Block {
 public:
  Block(Held server, std::size_t bytes, std::size_t alignment, Stream stream)
      : server_(std::move(server)), bytes_(bytes), alignment_(alignment), stream_(stream) {
    check(stream.life == Stream::none
              ? weir_allocate_sync(resource(), bytes, alignment, &ptr_)
              : weir_allocate(resource(), stream.handle, bytes, alignment, &ptr_));
    // A resource that cannot do this needs the stream for the free.
    if (stream.life == Stream::fleeting &&
        weir_record_stream_weak(resource(), stream.handle, ptr_) != WEIR_OK) {
      stream_.life = Stream::lasting;
    }
  }

  Block(Block&&) = default;

  ~Block() {
    if (!server_) return;
    const weir_status status =
        stream_.life == Stream::lasting
            ? weir_deallocate(resource(), stream_.handle, ptr_, bytes_, alignment_)
            : weir_deallocate_sync(resource(), ptr_, bytes_, alignment_);
    if (status != WEIR_OK) {
      std::fprintf(stderr, "weir: a tensor could not be freed: %s\n", weir_last_error_message());
    }
  }

  /// Just before the free, with the stream that is current then.
  ///
  /// PyTorch's own allocator gives a block to no stream but the one that made it, and programs
  /// count on that in place of record_stream. Weir gives it to any, so it must follow the likely
  /// user too.
  void end_on(Stream current) {
    if (stream_.life == Stream::none || current.life == Stream::none) return;
    if (current.handle == stream_.handle) {
      stream_.life = Stream::lasting;
    } else if (current.life == Stream::lasting) {
      weir_record_stream(resource(), current.handle, ptr_);
    }
  }

  void* ptr() const { return ptr_; }
  std::size_t bytes() const { return bytes_; }
  Stream stream() const { return stream_; }
  const Held& server() const { return server_; }

 private:
  weir_resource_ref resource() const { return server_->ref(); }

  Held server_;
  void* ptr_ = nullptr;
  std::size_t bytes_, alignment_;
  Stream stream_;
};

}  // namespace weir::torch
