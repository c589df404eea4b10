// Not an allocator, but the least that a safe one must do in each call: ask whether the stream is
// capturing, and which stream it is.
#include "driver.hpp"

namespace bench {
namespace {

class Floor final : public Allocator {
 public:
  void* allocate(Stream stream, std::size_t) override {
    identify(stream);
    return this;
  }

  void deallocate(Stream stream, void*, std::size_t) override { identify(stream); }
  std::size_t peak_held() override { return 0; }
  bool reclaims_live_blocks() const override { return true; }

 private:
  void identify(Stream stream) const {
    int capturing = 0;
    unsigned long long id = 0;
    if (is_capturing_(stream, &capturing) != 0 || get_id_(stream, &id) != 0) {
      throw std::runtime_error("cannot identify the stream");
    }
  }

  using IsCapturing = int (*)(Stream, int*);
  using GetId = int (*)(Stream, unsigned long long*);
  IsCapturing is_capturing_ = reinterpret_cast<IsCapturing>(driver_symbol("cuStreamIsCapturing"));
  GetId get_id_ = reinterpret_cast<GetId>(driver_symbol("cuStreamGetId"));
};

}  // namespace

std::unique_ptr<Allocator> make_floor() { return std::make_unique<Floor>(); }

}  // namespace bench
