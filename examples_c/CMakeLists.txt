# A project of its own: cmake -S examples_c -B build/examples -DCMAKE_PREFIX_PATH=<Weir's prefix>
cmake_minimum_required(VERSION 3.25)
project(weir_examples LANGUAGES C CXX)

find_package(weir REQUIRED)

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")

# scripts/example runs every program in bin.
function(add_example source)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)
  target_link_libraries(${name} PRIVATE weir::weir)
endfunction()

add_example(pool.c)
add_example(tour.cpp)
add_example(custom_resource.c)
add_example(buffers.c)

option(WEIR_EXAMPLES_CUDA "Build the CUDA examples if there is a CUDA compiler" ON)
if(WEIR_EXAMPLES_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    add_example(kernels.cu)
    add_example(spill.cu)
    add_example(out_of_core.cu)
    add_example(take_turns.cu)
  endif()
endif()
