# Millions of calls, so it is run against a release build: see scripts/checks/scale.
cmake_minimum_required(VERSION 3.25)
project(weir_scale LANGUAGES C)

find_package(weir REQUIRED)
find_package(Threads REQUIRED)
add_executable(scale scale.c)
target_compile_options(scale PRIVATE -O2 -Wall -Wextra -Werror)
target_include_directories(scale PRIVATE ../support ../kit/include ../sim/include)
target_link_libraries(scale PRIVATE weir::weir Threads::Threads ${CMAKE_DL_LIBS})
