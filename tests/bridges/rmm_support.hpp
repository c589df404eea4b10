// RMM's calls under one name for every version, and a resource that knows only RMM.
#pragma once

#include <weir/rmm.hpp>

#include "support.hpp"

#define RMM_IS_BEFORE(major, minor) \
  (RMM_VERSION_MAJOR * 100 + RMM_VERSION_MINOR < (major) * 100 + (minor))

inline const cudaStream_t default_stream = nullptr;

/// On a resource or on one of RMM's refs.
template <class Resource>
void* rmm_allocate(Resource& resource, std::size_t bytes) {
#if RMM_IS_BEFORE(25, 12)
  return resource.allocate_async(bytes, 1, default_stream);
#else
  return resource.allocate(default_stream, bytes, 256);
#endif
}

template <class Resource>
void rmm_deallocate(Resource& resource, void* ptr, std::size_t bytes) {
#if RMM_IS_BEFORE(25, 12)
  resource.deallocate_async(ptr, bytes, 1, default_stream);
#else
  resource.deallocate(default_stream, ptr, bytes, 256);
#endif
}

inline void* take_or_throw(ledger& book, std::size_t bytes) {
  if (bytes > book.limit) throw rmm::out_of_memory("the ledger is full");
  return book.take(bytes);
}

#if WEIR_RMM_HAS_BASE_CLASS
struct rmm_ledger final : rmm::mr::device_memory_resource {
  std::shared_ptr<ledger> book = std::make_shared<ledger>();

 private:
  void* do_allocate(std::size_t bytes, rmm::cuda_stream_view) override {
    return take_or_throw(*book, bytes);
  }
  void do_deallocate(void* ptr, std::size_t bytes, rmm::cuda_stream_view) noexcept override {
    book->give(ptr, bytes);
  }
};
#else
struct rmm_ledger {
  std::shared_ptr<ledger> book = std::make_shared<ledger>();

  void* allocate(cuda::stream_ref, size_t bytes, size_t) { return take_or_throw(*book, bytes); }
  void deallocate(cuda::stream_ref, void* ptr, size_t bytes, size_t) { book->give(ptr, bytes); }
  void* allocate_sync(size_t bytes, size_t) { return take_or_throw(*book, bytes); }
  void deallocate_sync(void* ptr, size_t bytes, size_t) { book->give(ptr, bytes); }
  bool operator==(const rmm_ledger& other) const { return book == other.book; }
  friend void get_property(const rmm_ledger&, cuda::mr::device_accessible) {}
};
#endif
