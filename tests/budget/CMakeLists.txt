include_directories(../kit/include)

foreach(name lifetime options reservations spill_functions spillable statistics threads)
  weir_add_test(budget_${name} driver ${name}.c)
endforeach()
