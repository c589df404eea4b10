add_compile_options(-Wpedantic)
include_directories(../kit/include)

weir_add_test(cpp_handles host handles.cpp)
weir_add_test(cpp_adaptors host adaptors.cpp)
weir_add_test(cpp_values driver values.cpp)
weir_add_test(cpp_buffer_resource driver buffer_resource.cpp)
weir_add_test(cpp_budget_names driver budget_names.cpp)
weir_add_test(cpp_tuning driver tuning.cpp)
weir_add_test(cpp_keys driver keys.cpp)
weir_add_test(cpp_nanovdb driver nanovdb.cpp)
weir_add_test(cpp_null_ref driver null_ref.cpp)

weir_add_test(cpp_no_driver host no_driver.cpp)
set_tests_properties(cpp_no_driver PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

# Under an older standard the headers give one error, which names the cause.
add_test(NAME cpp_old_standard COMMAND "${CMAKE_CXX_COMPILER}" -std=c++14 -fsyntax-only
  "-I$<JOIN:$<TARGET_PROPERTY:weir::weir,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
  -include weir/weir.hpp -x c++ /dev/null COMMAND_EXPAND_LISTS)
set_tests_properties(cpp_old_standard PROPERTIES LABELS host
  PASS_REGULAR_EXPRESSION "need C\\+\\+17" FAIL_REGULAR_EXPRESSION "error:.*error:")

# The linker keeps the copy of an inline function that it meets first: the per-thread one.
weir_add_test(cpp_null_stream driver null_stream_per_thread.cpp null_stream.cpp)
target_compile_options(cpp_null_stream PRIVATE -fno-inline)
