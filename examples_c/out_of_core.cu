// Processes 3 GiB with 512 MiB of device memory and 1 GiB of host memory. The rest is kept on the
// disk, in the directory given as the argument or else the current one. Every word is verified.
#include <cstdio>
#include <vector>
#include <weir/weir.hpp>

using Word = unsigned long long;

constexpr std::size_t kParts = 48;
constexpr std::size_t kWords = (std::size_t{64} << 20) / sizeof(Word);
constexpr std::size_t kPasses = 2;
constexpr std::size_t kAhead = 2;

__device__ Word wrong_words;

__global__ void number(Word* data, Word first) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  data[i] = first + i;
}

// Checks the result of the earlier passes, and triples it.
__global__ void triple(Word* data, Word first, Word factor) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (data[i] != (first + i) * factor) atomicAdd(&wrong_words, 1);
  data[i] *= 3;
}

int main(int count, char** arguments) try {
  const auto br = weir::buffer_resource::from_options(
      weir::device_pool(), {{"spill_device_limit", "512 MiB"},
                            {"spill_host_limit", "1 GiB"},
                            {"spill_directory", count > 1 ? arguments[1] : "."},
                            {"pinned_memory", "on"},
                            {"statistics", "on"}});
  const weir::stream_ref stream = br.next_stream();

  std::vector<weir::spillable<Word>> parts;
  for (std::size_t i = 0; i < kParts; ++i) {
    auto room = br.reserve_and_spill(kWords * sizeof(Word), weir::allow_overbooking::no);
    auto buffer = room.make_buffer<Word>(stream, kWords);
    number<<<kWords / 256, 256, 0, stream.get()>>>(buffer.data(), i * kWords);
    parts.emplace_back(std::move(buffer));
  }

  for (Word pass = 0, factor = 1; pass < kPasses; ++pass, factor *= 3) {
    for (std::size_t i = 0; i < kParts; ++i) {
      parts[(i + kAhead) % kParts].prefetch();
      const auto held = parts[i].acquire(stream);
      triple<<<kWords / 256, 256, 0, stream.get()>>>(held.data(), i * kWords, factor);
    }
  }

  Word wrong = 0;
  cudaStreamSynchronize(stream.get());
  cudaMemcpyFromSymbol(&wrong, wrong_words, sizeof wrong);
  if (const cudaError_t error = cudaGetLastError())
    throw std::runtime_error(cudaGetErrorString(error));
  std::printf("%s\n%zu MiB verified with %llu wrong words; %lld MiB are on the disk\n",
              br.statistics().report({br.device_mr(), br.pinned_mr()}).c_str(),
              kParts * kWords * sizeof(Word) >> 20, wrong,
              static_cast<long long>(br.disk_balance().live >> 20));
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
