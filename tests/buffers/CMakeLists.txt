include_directories(../kit/include)

weir_add_test(buffers_host host host.c)
foreach(name contents driver_failures graphs process scratch streams)
  weir_add_test(buffers_${name} driver ${name}.c)
endforeach()
