# Exit, unloading and fork. On the simulator, any driver call after the driver's end is a fault.
weir_add_test(process_exit driver exit.cpp)
weir_add_test(process_fork driver fork.c)

add_executable(process_unload unload.c)
target_include_directories(process_unload PRIVATE
  $<TARGET_PROPERTY:weir::weir,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(process_unload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_test(NAME process_unload COMMAND process_unload $<TARGET_FILE:weir::weir>)
set_tests_properties(process_unload PROPERTIES LABELS driver SKIP_RETURN_CODE 77 TIMEOUT 120)

foreach(test process_exit process_fork process_unload)
  target_include_directories(${test} PRIVATE ../kit/include)
  set_tests_properties(${test} PROPERTIES ENVIRONMENT WEIR_SIM_STRICT_EXIT=1)
endforeach()

weir_add_test(process_fork_without_cuda host fork_without_cuda.c)
