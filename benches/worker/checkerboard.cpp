// Takes 64 GiB in 64 MiB blocks, frees every other one, and asks for 40 GiB, then for less until
// the allocator agrees. With `busy`, a kernel runs on the stream from before the frees.
#include <optional>
#include <vector>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

// Spins until the host sets a flag or the time is up.
constexpr const char* kSpinKernel = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 flag, .param .u64 nanoseconds) {
  .reg .u64 %flag, %end, %now;
  .reg .u32 %stop;
  .reg .pred %again;
  ld.param.u64 %flag, [flag];
  ld.param.u64 %end, [nanoseconds];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
LOOP:
  ld.volatile.u32 %stop, [%flag];
  mov.u64 %now, %globaltimer;
  setp.eq.u32 %again, %stop, 0;
  setp.lt.and.u64 %again, %now, %end, %again;
  @%again bra LOOP;
  ret;
}
)";

class RunningKernel {
 public:
  explicit RunningKernel(Stream stream) {
    static void* const spin = [] {
      void* module = nullptr;
      void* function = nullptr;
      driver("cuModuleLoadData", &module, kSpinKernel);
      driver("cuModuleGetFunction", &function, module, "spin");
      return function;
    }();
    constexpr unsigned kMapForDevice = 2;
    driver("cuMemHostAlloc", &flag_, sizeof(int), kMapForDevice);
    set_flag(0);
    std::uint64_t patience_ns = 1'500'000'000;
    void* parameters[] = {&flag_, &patience_ns};
    driver("cuLaunchKernel", spin, 1U, 1U, 1U, 1U, 1U, 1U, 0U, stream, &parameters[0],
           static_cast<void**>(nullptr));
    driver("cuEventCreate", &ended_, 0U);
    driver("cuEventRecord", ended_, stream);
  }

  RunningKernel(const RunningKernel&) = delete;
  RunningKernel& operator=(const RunningKernel&) = delete;

  ~RunningKernel() {
    set_flag(1);
    try_driver("cuEventSynchronize", ended_);
    try_driver("cuEventDestroy_v2", ended_);
    try_driver("cuMemFreeHost", flag_);
  }

  bool has_ended() const {
    constexpr int kNotReady = 600;
    return try_driver("cuEventQuery", ended_) != kNotReady;
  }

 private:
  void set_flag(int value) { *static_cast<volatile int*>(flag_) = value; }

  void* flag_ = nullptr;
  void* ended_ = nullptr;
};

}  // namespace

Figures measure_checkerboard(const Request& request) {
  constexpr std::size_t kBlock = 64 * MiB;
  const OwnedStream stream;
  const auto allocator = make_allocator(request.settings());
  std::vector<void*> blocks(64 * GiB / kBlock);
  for (void*& block : blocks) {
    block = allocator->allocate(stream.get(), kBlock);
    if (block == nullptr) throw std::runtime_error("out of memory while filling the board");
  }
  stream.synchronize();

  std::optional<RunningKernel> kernel;
  if (request.number("busy") != 0) kernel.emplace(stream.get());
  for (std::size_t i = 0; i < blocks.size(); i += 2) {
    allocator->deallocate(stream.get(), blocks[i], kBlock);
  }

  Figures figures = {{"largest_bytes", 0}};
  for (std::size_t bytes = 40 * GiB; bytes > 0; bytes -= 4 * GiB) {
    const auto start = Clock::now();
    void* large = allocator->allocate(stream.get(), bytes);
    if (large == nullptr) continue;
    figures = {{"largest_bytes", bytes}, {"ms", nanoseconds(Clock::now() - start) / 1e6}};
    if (kernel) figures["host_waited"] = kernel->has_ended();
    kernel.reset();
    // Both ends must be real memory.
    for (const std::size_t offset : {std::size_t{0}, bytes - MiB}) {
      driver("cuMemsetD8Async", static_cast<char*>(large) + offset, std::uint8_t{1}, MiB,
             stream.get());
    }
    allocator->deallocate(stream.get(), large, bytes);
    break;
  }
  kernel.reset();

  for (std::size_t i = 1; i < blocks.size(); i += 2) {
    allocator->deallocate(stream.get(), blocks[i], kBlock);
  }
  stream.synchronize();
  return figures;
}

}  // namespace bench
