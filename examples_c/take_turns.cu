// Two models with captured graphs take turns on a card that has room for only one of them. Each
// keeps its weights in one pool, which is saved, and its activations in another, which is
// discarded. Every weight is verified after every turn.
#include <chrono>
#include <cstdio>
#include <weir/weir.hpp>

using Word = unsigned long long;
using Words = weir::buffer<Word>;

constexpr std::size_t kGiB = std::size_t{1} << 30;
constexpr std::size_t kWords = kGiB / sizeof(Word);
constexpr unsigned kThreads = 256;
constexpr unsigned kBlocks = kWords / kThreads;
constexpr std::size_t kRoom = 3 * kGiB;  // A model needs 2 GiB.
constexpr int kTurns = 20;

__device__ Word wrong_words;

__device__ std::size_t place() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void number(Word* weights, Word first) { weights[place()] = first + place(); }

__global__ void forward(Word* activations, const Word* weights) {
  activations[place()] = 2 * weights[place()];
}

__global__ void update(Word* weights, const Word* activations) {
  weights[place()] += activations[place()];
}

__global__ void verify(const Word* weights, Word first, Word factor) {
  if (weights[place()] != (first + place()) * factor) atomicAdd(&wrong_words, 1);
}

void require(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

class Model {
 public:
  Model(cudaStream_t stream, Word first)
      : stream_(stream), first_(first), weights_(stream, weight_pool_, kWords) {
    number<<<kBlocks, kThreads, 0, stream>>>(weights_.data(), first);
    cudaGraph_t graph = nullptr;
    require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    {
      // Freed inside the capture, and held by the graph from then on.
      Words activations(stream, activation_pool_, kWords);
      forward<<<kBlocks, kThreads, 0, stream>>>(activations.data(), weights_.data());
      update<<<kBlocks, kThreads, 0, stream>>>(weights_.data(), activations.data());
    }
    require(cudaStreamEndCapture(stream, &graph));
    require(cudaGraphInstantiate(&step_, graph));
    require(cudaGraphDestroy(graph));
  }
  Model(const Model&) = delete;
  ~Model() { cudaGraphExecDestroy(step_); }

  // A step triples each weight.
  void step() {
    require(cudaGraphLaunch(step_, stream_));
    verify<<<kBlocks, kThreads, 0, stream_>>>(weights_.data(), first_, factor_ *= 3);
  }

  void sleep() {
    weight_pool_.pause(weir::pause_to::host, weir::keep_host_memory::yes);
    activation_pool_.pause(weir::pause_to::discard);
  }

  // If the card has no room, this gives false and the model sleeps on.
  bool wake() try {
    activation_pool_.resume();
    weight_pool_.resume();
    return true;
  } catch (const weir::out_of_memory&) {
    sleep();
    return false;
  }

 private:
  cudaStream_t stream_;
  Word first_;
  Word factor_ = 1;
  weir::device_pool weight_pool_, activation_pool_;
  Words weights_;
  cudaGraphExec_t step_ = nullptr;
};

int main() try {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreate(&stream));
  std::size_t free = 0, total = 0;
  require(cudaMemGetInfo(&free, &total));
  const weir::buffer<char> rest_of_the_card(stream, weir::device_resource(),
                                            free > kRoom ? free - kRoom : 0);

  Model first(stream, 1);
  first.sleep();
  Model second(stream, Word{1} << 40);
  if (first.wake()) throw std::runtime_error("both models fit, so this shows nothing");

  const auto start = std::chrono::steady_clock::now();
  const auto change = [](Model& from, Model& to) {
    from.sleep();
    if (!to.wake()) throw std::runtime_error("another program has taken the card's memory");
    to.step();
  };
  for (int turn = 0; turn < kTurns; ++turn) {
    change(second, first);
    change(first, second);
  }

  Word wrong = 0;
  require(cudaStreamSynchronize(stream));
  require(cudaGetLastError());
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  require(cudaMemcpyFromSymbol(&wrong, wrong_words, sizeof wrong));
  std::printf(
      "Two models of 2 GiB had %d turns each in 3 GiB, at %.0f ms a turn: %llu wrong words\n",
      kTurns, time.count() / (2 * kTurns), wrong);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
