#pragma once

#include <string>

// Throws PyTorch's own out-of-memory exception, which Python sees as torch.OutOfMemoryError. If
// this PyTorch lacks the expected constructor, throws std::runtime_error.
[[noreturn]] void throw_torch_out_of_memory(const std::string& message);
