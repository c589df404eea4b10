include_directories(../kit/include)

foreach(name failure_callback limit lock logging stacking statistics tracking two_upstreams)
  weir_add_test(adaptors_${name} host ${name}.c)
endforeach()

foreach(name over_pools prefetch replay streams)
  weir_add_test(adaptors_${name} driver ${name}.c)
endforeach()

if(NOT weir_command)
  find_program(weir_command weir HINTS "${weir_DIR}/../../../bin" NO_DEFAULT_PATH NO_CACHE)
endif()
set_tests_properties(adaptors_replay PROPERTIES ENVIRONMENT "WEIR_COMMAND=${weir_command}")
