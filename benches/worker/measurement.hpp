// What a measurement is given and what it returns.
#pragma once

#include <sched.h>

#include <chrono>
#include <map>
#include <string>

#include "allocator.hpp"

namespace bench {

using Clock = std::chrono::steady_clock;
using Figures = std::map<std::string, double>;

inline double nanoseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::nano>(duration).count();
}

// Keeps this thread on the same core for every allocator: on a shared host, cores differ in speed.
class OnOneCore {
 public:
  OnOneCore() {
    sched_getaffinity(0, sizeof allowed_, &allowed_);
    int last = CPU_SETSIZE - 1;
    while (last > 0 && !CPU_ISSET(last, &allowed_)) --last;
    cpu_set_t one{};
    CPU_SET(last, &one);
    sched_setaffinity(0, sizeof one, &one);
  }
  OnOneCore(const OnOneCore&) = delete;
  ~OnOneCore() { sched_setaffinity(0, sizeof allowed_, &allowed_); }

 private:
  cpu_set_t allowed_{};
};

struct Request {
  std::map<std::string, std::string> values;

  std::size_t number(const std::string& key, std::size_t otherwise = 0) const {
    const auto found = values.find(key);
    return found == values.end() ? otherwise : std::stoull(found->second);
  }

  Settings settings() const {
    return {.name = values.at("allocator"),
            .limit = number("limit"),
            .up_front = number("up_front"),
            .page_size = number("page_size"),
            .compact = number("compact") != 0,
            .pinned = number("pinned") != 0,
            .adaptor = values.contains("adaptor") ? values.at("adaptor") : ""};
  }
};

Figures measure_speed(const Request& request);
Figures measure_replay(const Request& request);
Figures measure_tasks(const Request& request);
Figures measure_rotation(const Request& request);
Figures measure_checkerboard(const Request& request);
Figures measure_pause(const Request& request);
Figures measure_pinned(const Request& request);
Figures measure_share(const Request& request);
Figures measure_open(const Request& request);
Figures measure_spill(const Request& request);
Figures measure_overlap(const Request& request);
Figures measure_disk(const Request& request);
Figures measure_contention(const Request& request);

}  // namespace bench
