// Takes one measurement for each line of standard input, `NAME key=value...`, and answers each with
// a line of JSON. The first line of output describes the device. bench.py decides what to ask.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <thread>

#include "driver.hpp"
#include "measurement.hpp"

namespace bench {
namespace {

void print_device() {
  char name[256] = {};
  int version = 0;
  driver("cuDeviceGetName", &name[0], static_cast<int>(sizeof name), 0);
  driver("cuDriverGetVersion", &version);
  std::cout << "{\"device\": " << std::quoted(name) << ", \"driver\": " << version
            << ", \"free_bytes\": " << free_device_memory() << "}" << std::endl;
}

void print_figures(const Figures& figures) {
  const char* separator = "";
  std::cout << '{' << std::setprecision(15);
  for (const auto& [key, value] : figures) {
    std::cout << separator << std::quoted(key) << ": " << value;
    separator = ", ";
  }
  std::cout << '}' << std::endl;
}

// An allocator may give its memory back in the background. The next one must find it there.
void wait_for_free_memory(std::size_t bytes) {
  const auto deadline = Clock::now() + std::chrono::seconds(3);
  while (free_device_memory() + 512 * MiB < bytes && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Figures measure(const std::string& line) {
  static const std::map<std::string, Figures (*)(const Request&)> measurements = {
      {"speed", measure_speed},
      {"replay", measure_replay},
      {"tasks", measure_tasks},
      {"rotation", measure_rotation},
      {"checkerboard", measure_checkerboard},
      {"pause", measure_pause},
      {"share", measure_share},
      {"open", measure_open},
      {"pinned", measure_pinned},
      {"overlap", measure_overlap},
      {"disk", measure_disk},
      {"contention", measure_contention},
      {"spill", measure_spill}};
  std::istringstream words(line);
  std::string name;
  words >> name;
  Request request;
  for (std::string word; words >> std::quoted(word);) {
    const auto equals = word.find('=');
    request.values[word.substr(0, equals)] = word.substr(equals + 1);
  }
  const std::size_t free_before = free_device_memory();
  Figures figures = measurements.at(name)(request);
  wait_for_free_memory(free_before);
  return figures;
}

}  // namespace
}  // namespace bench

int main() {
  try {
    bench::enter_context();
    bench::print_device();
    for (std::string line; std::getline(std::cin, line);) {
      bench::print_figures(bench::measure(line));
    }
  } catch (const std::exception& error) {
    // The allocator's state is now unknown, so the next measurement gets a new process.
    std::cerr << "weir-bench: " << error.what() << std::endl;
    return 1;
  }
}
