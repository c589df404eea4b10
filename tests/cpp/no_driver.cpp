// With no driver a null ref can be made, as a null pointer could, and says why it cannot allocate.
#include "support.hpp"

int main() {
  const weir::device_resource_ref ref = nullptr;
  weir::scratch_pool scratch;
  CHECK(ref == weir::device_resource_ref());
  CHECK_THROWS(weir::error, "driver", ref.allocate(100));
  CHECK_THROWS(weir::error, "driver", ref.allocate_sync(100));
  CHECK_THROWS(weir::error, "driver", scratch.reserve(nullptr, 100));
}
