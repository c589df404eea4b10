#define CUDA_API_PER_THREAD_DEFAULT_STREAM

#include "null_stream_calls.hpp"

std::vector<weir_stream> streams_seen_per_thread(pretend_device& object) {
  return streams_seen(object);
}
