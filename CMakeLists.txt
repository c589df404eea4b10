cmake_minimum_required(VERSION 3.25)

file(STRINGS Cargo.toml weir_version REGEX "^version = \"" LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" weir_version "${weir_version}")
project(weir VERSION ${weir_version} LANGUAGES C
  DESCRIPTION "GPU memory resources and a stream-ordered pool behind one C ABI")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)

option(WEIR_BUILD_CLI "Build the weir command" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_TESTS "Build the C, C++ and CUDA tests" OFF)
option(WEIR_INSTALL "Generate install rules" ON)

include(GNUInstallDirs)
include(cmake/cargo.cmake)

# Linking cargo's static library here, instead of shipping its cdylib, gives control of the SONAME
# and the exports.
add_library(weir SHARED cmake/empty.c)
add_library(weir::weir ALIAS weir)
add_dependencies(weir weir_cargo)
set(weir_exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
set_target_properties(weir PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS "${weir_exports}")
target_include_directories(weir INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(weir PRIVATE
  "$<LINK_LIBRARY:WHOLE_ARCHIVE,${weir_archive}>" pthread ${CMAKE_DL_LIBS} m rt)
target_link_options(weir PRIVATE
  "LINKER:--version-script=${weir_exports}"
  # Weir's tables of functions and its exit hooks outlive a dlclose.
  "LINKER:-z,nodelete"
  "LINKER:-z,noexecstack,--gc-sections,-Bsymbolic-functions"
  "$<$<NOT:$<CONFIG:Debug,RelWithDebInfo>>:LINKER:--strip-debug>")

if(WEIR_INSTALL)
  include(cmake/install.cmake)
endif()

if(WEIR_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
