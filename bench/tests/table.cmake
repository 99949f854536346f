include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

string(REPEAT "long" 30 long)
run(0 "mb1ic3ih9oc4kh3ph1n${long}*2" --attr-post-ops=add:f32:per_tensor+relu+sum 10x10:10x10)
expect_match("${out}" "longlong.*~.*long \\*2 3>4 9x9 k3 ")
expect_match("${out}" "Total time")
set(both "${out}")
# Alone, it is sure to be named as the lowest speed-up.
run(0 "mb1ic3ih9oc4kh3ph1n${long}")
string(REPEAT "[^\n]" 121 too_wide)
string(APPEND out "${both}")
if(out MATCHES "${too_wide}")
  message(FATAL_ERROR "A line is wider than 120 columns:\n${out}")
endif()
