# The library exports the header's functions, each with a version, and nothing else.
file(READ ${HEADER} header)
string(REGEX MATCHALL "\nRANVIER_API [^(]+" declared "${header}")
list(TRANSFORM declared REPLACE "^.* " "")
list(SORT declared)

execute_process(COMMAND ${NM} --dynamic --defined-only --format=posix ${LIBRARY}
  OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" exported "${table}")
list(FILTER exported EXCLUDE REGEX "^RANVIER_[0-9.]+[@ ]")
list(TRANSFORM exported REPLACE "@@RANVIER_[0-9.]+ T .*" "")
list(SORT exported)

if(NOT declared OR NOT declared STREQUAL exported)
  message(FATAL_ERROR "The header has\n${declared}\nbut the library exports\n${exported}")
endif()
