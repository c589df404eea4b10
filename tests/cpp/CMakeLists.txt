add_compile_options(-Wpedantic)
include_directories(../kit/include)

weir_add_test(cpp_handles host handles.cpp)
weir_add_test(cpp_adaptors host adaptors.cpp)
weir_add_test(cpp_values driver values.cpp)
weir_add_test(cpp_buffer_resource driver buffer_resource.cpp)

# The linker keeps the copy of an inline function that it meets first: the per-thread one.
weir_add_test(cpp_null_stream driver null_stream_per_thread.cpp null_stream.cpp)
target_compile_options(cpp_null_stream PRIVATE -fno-inline)
