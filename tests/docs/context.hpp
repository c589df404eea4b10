// What a C++ or CUDA fragment in the docs may use without declaring it.
#include <cuda_runtime_api.h>

#include <cstddef>
#include <iostream>
#include <vector>
#include <weir/weir.hpp>

extern cudaStream_t stream;
extern std::size_t bytes;
