/* CMake wants a source file for every library. All of libweir's code is in cargo's archive. */
typedef int weir_empty_translation_unit;
