cmake_minimum_required(VERSION 3.25)

# Runs ${BENCH} with the other arguments, expects `status`, and sets `out` and `err`.
function(run status)
  execute_process(COMMAND ${EMULATOR} ${BENCH} --seconds 0 ${ARGN}
    RESULT_VARIABLE actual OUTPUT_VARIABLE out ERROR_VARIABLE err)
  if(NOT actual STREQUAL status)
    message(FATAL_ERROR "${ARGN}: status ${actual}, not ${status}\n${out}${err}")
  endif()
  return(PROPAGATE out err)
endfunction()

function(expect_match text pattern)
  if(NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "Nothing matches '${pattern}' in:\n${text}")
  endif()
endfunction()

# Expects the JSON in `out` to match `pattern` at the path that the other arguments give.
function(expect_json pattern)
  string(JSON value GET "${out}" ${ARGN})
  expect_match("${value}" "^${pattern}$")
endfunction()
