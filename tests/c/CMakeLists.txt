add_compile_options(-Wpedantic)

weir_add_test(c_host_contract host contract.c)
weir_add_test(c_gpu_contract driver contract.c)
target_compile_definitions(c_gpu_contract PRIVATE WITH_DRIVER)
weir_add_test(c_user_resource host user_resource.c)
weir_add_test(c_current_resource driver current_resource.c)
weir_add_test(c_followed driver followed.c)
weir_add_test(c_pool driver pool.c)

weir_add_test(c_no_driver host no_driver.c)
set_tests_properties(c_no_driver PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
