# Each kind, layout and way of calling agrees with float64, in Ranvier and in every peer.
include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

set(problems ${CMAKE_CURRENT_LIST_DIR}/kinds.txt)
run(0 ${problems})
expect_match("${out}" "problems against float64: none wrong")
if(out MATCHES "cannot compute")
  message(FATAL_ERROR "A peer was left out:\n${out}")
endif()

# oneDNN multiplies 16-bit types only on some CPUs.
run(0 --dt=bf16,f16 --wtag=ab,ba 3x6:6x7)
expect_match("${out}" "4 problems against float64: none wrong")

run(0 --candidates mb1ic16ih9oc16kh3ph1 5x9:9x20)
expect_match("${out}" "within 10% of the best on [0-2] of 2")
if(HAS_XSMM AND HAS_XSMM_BACKEND AND NOT out MATCHES "baseline")
  run(0 --candidates mb1ic16ih9oc16kh3ph1 2x5x9:2x9x20)
  expect_match("${out}" " xsmm_direct .* xsmm .* xsmm_tiled ")
endif()
run(0 --cold --weights=packed,raw mb1ic16ih9oc16kh3ph1)
expect_match("${out}" "weights out of cache.*2 problems")

# oneDNN lacks some of these on some CPUs, so only the results are checked.
run(0 ${CMAKE_CURRENT_LIST_DIR}/integers.txt)
expect_match("${out}" "problems against float64: none wrong")
