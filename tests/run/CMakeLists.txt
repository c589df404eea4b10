# `weir run`. The script `cases` runs these programs with and without it.
if(weir_command)
  set(command "${weir_command}")
else()
  get_target_property(include_folder weir::weir INTERFACE_INCLUDE_DIRECTORIES)
  cmake_path(SET command NORMALIZE "${include_folder}/../bin/weir")
endif()
if(NOT WEIR_BUILD_CLI AND NOT EXISTS "${command}")
  message(STATUS "There is no weir command, so the tests of `weir run` are left out")
  return()
endif()

include_directories(../kit/include)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS})
add_executable(run_calls calls.c)
add_executable(run_served served.c)
target_link_libraries(run_served PRIVATE weir::weir)
add_executable(run_loading loading.c)
add_executable(run_terminal terminal.c)
target_link_libraries(run_terminal PRIVATE util)

add_library(run_link_stub SHARED link_stub.c)
set_target_properties(run_link_stub PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY stub)
add_executable(run_linked loading.c)
target_compile_definitions(run_linked PRIVATE LINKED)
target_link_libraries(run_linked PRIVATE run_link_stub)
set_target_properties(run_linked PROPERTIES SKIP_BUILD_RPATH ON)

# As users build them: optimized, and without frame pointers.
add_executable(run_reported reported.c)
add_executable(run_names names.cpp)
target_link_libraries(run_names PRIVATE weir::weir)
foreach(name first second)
  add_library(run_${name} MODULE plug_in.c)
  target_compile_definitions(run_${name} PRIVATE NAME=in_the_${name})
endforeach()
set_property(TARGET run_reported run_names run_first run_second APPEND PROPERTY COMPILE_OPTIONS
  -O2 -g2 -fomit-frame-pointer -fno-optimize-sibling-calls)

function(add_cases needs)
  foreach(case IN LISTS ARGN)
    add_test(NAME run_${case}
      COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/cases" "${command}" $<TARGET_FILE_DIR:run_calls> ${case})
    # Some fill the card, or watch its free memory.
    set_tests_properties(run_${case} PROPERTIES
      LABELS ${needs} SKIP_RETURN_CODE 77 TIMEOUT 180 RESOURCE_LOCK card)
  endforeach()
endfunction()

add_cases(host the_command the_command_with_a_report)
add_cases(driver same_results same_results_on_other_machines debugging_aids serving
  ways_of_loading options a_moved_install reports reports_after_an_ending names_in_reports
  stacks_beside_a_log)

if(WEIR_TEST_CUDA)
  foreach(kind Static Shared)
    string(TOLOWER run_runtime_${kind} program)
    add_executable(${program} runtime.cu)
    set_target_properties(${program} PROPERTIES CUDA_RUNTIME_LIBRARY ${kind})
  endforeach()
  add_cases(gpu same_results_with_the_runtime)
endif()
