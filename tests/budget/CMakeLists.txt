include_directories(../kit/include)

foreach(name background callbacks disk driver_failures file_failures lifetime options reservations
    soak spill_functions spillable statistics threads ties waiters)
  weir_add_test(budget_${name} driver ${name}.c)
endforeach()
