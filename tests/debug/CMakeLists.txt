include_directories(../kit/include)

foreach(name annotations files poison snapshot)
  weir_add_test(debug_${name} driver ${name}.c)
endforeach()
weir_add_test(debug_compute_sanitizer gpu compute_sanitizer.c)

find_path(WEIR_NVTX_INCLUDE nvtx3/nvToolsExtMem.h
  HINTS "$ENV{WEIR_RMM_WHEELS}/librmm/include" ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
if(WEIR_NVTX_INCLUDE)
  add_library(debug_tool MODULE tool.c)
  target_include_directories(debug_tool SYSTEM PRIVATE "${WEIR_NVTX_INCLUDE}")
  set_tests_properties(debug_annotations PROPERTIES
    ENVIRONMENT "NVTX_INJECTION64_PATH=$<TARGET_FILE:debug_tool>")
endif()
