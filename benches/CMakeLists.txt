# The benchmark's worker and its plug-ins, against an installed Weir. benches/run builds this.
cmake_minimum_required(VERSION 3.25)
project(weir_benches LANGUAGES CXX)

option(WEIR_BENCH_PEERS "Build the peers, which need the CUDA toolkit's headers" OFF)
set(WEIR_RMM_WHEELS "" CACHE PATH "Folder holding the librmm and rapids_logger packages")
set(WEIR_TORCH "" CACHE PATH "Folder of the torch package")

set(CMAKE_CXX_STANDARD 20)
add_compile_options(-Wall -Wextra)
include_directories(worker)

find_package(weir REQUIRED)
find_package(Threads REQUIRED)
add_executable(weir-bench worker/allocator.cpp worker/checkerboard.cpp worker/driver.cpp
  worker/floor.cpp worker/main.cpp worker/pinned.cpp worker/replay.cpp worker/speed.cpp
  worker/spill.cpp worker/tasks.cpp worker/weir_pool.cpp)
target_sources(weir-bench PRIVATE worker/contention.cpp worker/disk.cpp worker/overlap.cpp)
target_sources(weir-bench PRIVATE worker/pause.cpp worker/sharing.cpp)
target_include_directories(weir-bench PRIVATE ../tests/kit/include)
target_link_libraries(weir-bench PRIVATE weir::weir Threads::Threads ${CMAKE_DL_LIBS})

if(NOT WEIR_BENCH_PEERS)
  return()
endif()

find_package(CUDAToolkit 12.2 REQUIRED)
function(add_peer name)
  add_library(peer-${name} MODULE peers/${name}.cpp)
  set_target_properties(peer-${name} PROPERTIES PREFIX "")
  target_link_libraries(peer-${name} PRIVATE ${ARGN})
  target_link_options(peer-${name} PRIVATE LINKER:-z,defs,--no-as-needed)
endfunction()

add_peer(cuda CUDA::cudart_static)

if(WEIR_RMM_WHEELS)
  set(rmm "${WEIR_RMM_WHEELS}/librmm")
  set(logger "${WEIR_RMM_WHEELS}/rapids_logger")
  add_peer(rmm "${rmm}/lib64/librmm.so" "${logger}/lib64/librapids_logger.so" CUDA::cudart_static)
  # RMM's own copy of CCCL must come before the toolkit's.
  target_include_directories(peer-rmm SYSTEM BEFORE PRIVATE
    "${rmm}/include" "${rmm}/include/rapids" "${logger}/include")
endif()

if(WEIR_TORCH)
  add_peer(torch "${WEIR_TORCH}/lib/libc10_cuda.so" "${WEIR_TORCH}/lib/libc10.so" CUDA::cudart)
  target_include_directories(peer-torch SYSTEM PRIVATE "${WEIR_TORCH}/include")
endif()
