# Machines as users have them: containers, several sockets, a toolkit's stub, forked workers.
include_directories(../kit/include ../buffers)

weir_add_test(machines_fork driver fork.c)
weir_add_test(machines_limits driver limits.c pretend.c)
set_target_properties(machines_limits PROPERTIES ENABLE_EXPORTS ON)

# Like a toolkit's, it is a file libcuda.so that calls itself libcuda.so.1.
add_library(machines_stub_library MODULE stub_library.c)
set_target_properties(machines_stub_library PROPERTIES
  OUTPUT_NAME cuda LIBRARY_OUTPUT_DIRECTORY stubs)
target_link_options(machines_stub_library PRIVATE LINKER:-soname,libcuda.so.1)
weir_add_test(machines_stub driver stub.c)
add_dependencies(machines_stub machines_stub_library)
set_tests_properties(machines_stub PROPERTIES ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:machines_stub_library>")
