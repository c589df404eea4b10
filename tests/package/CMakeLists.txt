# A user's project. scripts/checks/package builds it with each way of getting Weir.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

if(FROM_GIT)
  include(FetchContent)
  FetchContent_Declare(weir GIT_REPOSITORY "${FROM_GIT}" GIT_TAG main)
  FetchContent_MakeAvailable(weir)
elseif(FROM_FOLDER)
  add_subdirectory("${FROM_FOLDER}" weir)
else()
  find_package(weir ${WANTED_VERSION} REQUIRED)
endif()

add_compile_options(-Wall -Wextra -Werror)

add_executable(consumer consumer.c)
target_link_libraries(consumer PRIVATE weir::weir)

foreach(name first second)
  add_library(${name} MODULE plugin.c)
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_link_libraries(${name} PRIVATE weir::weir)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL,-Bsymbolic)
endforeach()

add_executable(loader loader.c)
target_link_libraries(loader PRIVATE ${CMAKE_DL_LIBS})
