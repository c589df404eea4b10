# Install rules. No installed file holds the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/weir")

install(TARGETS weir EXPORT weir)
install(DIRECTORY include/weir TYPE INCLUDE)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/weir")
if(WEIR_BUILD_CLI)
  # From 4.5, CMake wants to be told which target makes an installed file.
  set(made_by "")
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 4.5)
    set(made_by BUILD_DEPENDS weir_cargo)
  endif()
  install(PROGRAMS "${weir_command}" TYPE BIN ${made_by})
  # In a folder of its own, since `weir run` may have to put that on the search path.
  install(FILES "${weir_front}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/weir" ${made_by})
endif()

install(EXPORT weir NAMESPACE weir:: FILE weir-targets.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(weir-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/weir-config.cmake "${PROJECT_BINARY_DIR}/weir-config-version.cmake"
  DESTINATION "${package_folder}")

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
  BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}" OUTPUT_VARIABLE include_from_lib)
configure_file(cmake/weir.pc.in weir.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/weir.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
