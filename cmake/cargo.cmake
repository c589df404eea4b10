# Defines the target weir_cargo, which leaves the static library at ${weir_archive}, the weir
# command at ${weir_command}, and the library that `weir run` preloads at ${weir_front}.

find_program(WEIR_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT WEIR_CARGO)
  message(FATAL_ERROR "Weir is written in Rust, and cargo was not found. "
    "Install Rust (https://rustup.rs) or set WEIR_CARGO to cargo's path.")
endif()
set(WEIR_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")

set(cargo_output "${WEIR_CARGO_TARGET_DIR}/$<IF:$<CONFIG:Debug>,debug,release>")
set(weir_archive "${PROJECT_BINARY_DIR}/rust/$<CONFIG>/libweir.a")
set(weir_command "${PROJECT_BINARY_DIR}/bin/weir")
set(weir_front "${PROJECT_BINARY_DIR}/weir/libweir_run.so")
get_property(multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
if(multi_config)
  set(weir_command "${PROJECT_BINARY_DIR}/bin/$<CONFIG>/weir")
endif()

set(cargo_packages --package weir)
set(cargo_products "${weir_archive}")
set(cargo_copies COMMAND "${CMAKE_COMMAND}" -E copy_if_different
  "${cargo_output}/libweir.a" "${weir_archive}")
if(WEIR_BUILD_CLI)
  list(APPEND cargo_packages --package weir-cli --package weir-run)
  list(APPEND cargo_products "${weir_command}" "${weir_front}")
  list(APPEND cargo_copies COMMAND "${CMAKE_COMMAND}" -E copy_if_different
    "${cargo_output}/weir" "${weir_command}"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${cargo_output}/libweir_run.so" "${weir_front}")
endif()

# Cargo runs on every build, since only it knows what is out of date. The copies keep their
# timestamps when nothing changed, so nothing is linked again.
add_custom_target(weir_cargo
  COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS
    $<$<CONFIG:RelWithDebInfo>:CARGO_PROFILE_RELEASE_DEBUG=true>
    "${WEIR_CARGO}" build ${cargo_packages}
    --profile "$<IF:$<CONFIG:Debug>,dev,release>" --target-dir "${WEIR_CARGO_TARGET_DIR}"
  ${cargo_copies}
  BYPRODUCTS ${cargo_products}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building Weir with cargo"
  COMMAND_EXPAND_LISTS USES_TERMINAL VERBATIM)
