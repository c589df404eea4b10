#include "allocator.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>

namespace bench {

std::unique_ptr<Allocator> make_allocator(const Settings& settings) {
  if (settings.name == "weir") return make_weir(settings);
  if (settings.name == "floor") return make_floor();
  const auto plugin = std::filesystem::read_symlink("/proc/self/exe").parent_path() /
                      ("peer-" + settings.name.substr(0, settings.name.find('-')) + ".so");
  void* library = dlopen(plugin.c_str(), RTLD_NOW);
  void* factory = library != nullptr ? dlsym(library, "bench_make_peer") : nullptr;
  if (factory == nullptr) throw std::runtime_error(dlerror());
  return std::unique_ptr<Allocator>(
      reinterpret_cast<decltype(&bench_make_peer)>(factory)(settings));
}

}  // namespace bench
