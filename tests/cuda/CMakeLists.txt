foreach(name contract reuse threads remap graphs)
  weir_add_test(cuda_${name} gpu ${name}.cu)
endforeach()

weir_add_test(cuda_per_thread_default gpu per_thread_default.cu)
target_compile_options(cuda_per_thread_default PRIVATE --default-stream=per-thread)
