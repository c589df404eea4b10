# Defines the imported target weir::weir.
include("${CMAKE_CURRENT_LIST_DIR}/weir-targets.cmake")
