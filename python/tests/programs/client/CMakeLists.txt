cmake_minimum_required(VERSION 3.25)
project(client LANGUAGES CXX)

find_package(weir REQUIRED)
add_library(client MODULE client.cpp)
target_link_libraries(client PRIVATE weir::weir)
target_compile_options(client PRIVATE -Wall -Wextra -Werror)
set_target_properties(client PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
