# The wheel: Weir's own install inside the package folder, and the package's native parts.
cmake_minimum_required(VERSION 3.26)
project(weir_python LANGUAGES C CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)

set(WEIR_BUILD_CLI ON)
set(CMAKE_INSTALL_LIBDIR lib)
set(CMAKE_INSTALL_BINDIR "${SKBUILD_SCRIPTS_DIR}")
add_subdirectory(.. weir)

# A wheel holds no symbolic links, and a second file would load as a second library. So the file is
# named by its SONAME, and libweir.so is a linker script.
get_target_property(soversion weir SOVERSION)
set_target_properties(weir PROPERTIES VERSION ${soversion})
install(CODE "
  file(REMOVE \"\${CMAKE_INSTALL_PREFIX}/lib/libweir.so\")
  file(WRITE \"\${CMAKE_INSTALL_PREFIX}/lib/libweir.so\" \"INPUT(libweir.so.${soversion})\\n\")")

set(include_folder "${weir_SOURCE_DIR}/include")
set(generator "${PROJECT_SOURCE_DIR}/generate_binding.py")
add_custom_command(OUTPUT _abi.py
  COMMAND Python::Interpreter "${generator}" "${include_folder}/weir/weir.h" _abi.py
    --compiler "${CMAKE_C_COMPILER}"
  DEPENDS "${generator}" "${include_folder}/weir/weir.h"
  VERBATIM)
add_custom_target(weir_binding ALL DEPENDS _abi.py)
install(FILES "${PROJECT_BINARY_DIR}/_abi.py" DESTINATION .)

# Not linked to libweir: importing it must not decide which copy the process uses.
Python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI
  native/callbacks.c native/cupy_allocator.c native/cupy_block.c native/cupy_memory.c
  native/exports.c native/handle.c native/module.c)
target_include_directories(_native PRIVATE "${include_folder}")
set_target_properties(_native PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
install(TARGETS _native DESTINATION .)

add_library(weir_torch MODULE native/torch/old_strings.cpp native/torch/plug_in.cpp)
target_link_libraries(weir_torch PRIVATE weir::weir ${CMAKE_DL_LIBS})
set_target_properties(weir_torch PROPERTIES
  CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
install(TARGETS weir_torch DESTINATION lib)
# The adapter is compiled on the user's machine, against the PyTorch that is there.
install(DIRECTORY native/torch DESTINATION src)

target_compile_options(_native PRIVATE -Wall -Wextra)
target_compile_options(weir_torch PRIVATE -Wall -Wextra)
