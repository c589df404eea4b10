# The C, C++ and CUDA tests: part of Weir's build with -DWEIR_BUILD_TESTS=ON, or a project of their
# own against an installed Weir, which needs no cargo.
cmake_minimum_required(VERSION 3.25)
project(weir_tests LANGUAGES C CXX)

if(NOT TARGET weir::weir)
  find_package(weir REQUIRED)
endif()
find_package(Threads REQUIRED)
enable_testing()

option(WEIR_TEST_CUDA "Build the CUDA tests if there is a CUDA compiler" ON)
if(WEIR_TEST_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
  else()
    message(STATUS "No CUDA compiler was found, so the CUDA tests are left out")
    set(WEIR_TEST_CUDA OFF)
  endif()
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Werror>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Werror;--Werror=all-warnings>")

# weir_add_test(NAME NEEDS SOURCE...) builds a program and registers it with the label NEEDS:
#   host    needs no driver
#   driver  runs on a GPU or under scripts/simulate
#   gpu     launches kernels, so runs only on a GPU
# A program that lacks what it needs exits with 77 and is reported as skipped.
function(weir_add_test name needs)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE "${weir_tests_SOURCE_DIR}/support")
  target_link_libraries(${name} PRIVATE weir::weir Threads::Threads ${CMAKE_DL_LIBS})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS ${needs} SKIP_RETURN_CODE 77 TIMEOUT 120)
endfunction()

add_subdirectory(adaptors)
add_subdirectory(budget)
add_subdirectory(buffers)
add_subdirectory(c)
add_subdirectory(cpp)
add_subdirectory(machines)
add_subdirectory(process)
add_subdirectory(debug)
add_subdirectory(run)
if(WEIR_TEST_CUDA)
  add_subdirectory(cuda)
endif()
