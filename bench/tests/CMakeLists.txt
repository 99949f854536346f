find_package(GTest REQUIRED)

add_executable(ranvier_bench_tests checker_test.cc reader_test.cc report_test.cc)
target_link_libraries(ranvier_bench_tests PRIVATE ranvier_bench GTest::gtest_main)
target_compile_definitions(ranvier_bench_tests PRIVATE
  RANVIER_SUITES="${CMAKE_CURRENT_SOURCE_DIR}/../suites")
target_compile_options(ranvier_bench_tests PRIVATE -O0)
add_test(NAME bench.units COMMAND ranvier_bench_tests)

# The same program with a peer that is wrong on purpose.
add_executable(ranvier_bench_wrong_peer ../main.cc wrong_peer.cc)
target_link_libraries(ranvier_bench_wrong_peer PRIVATE ranvier_bench)

foreach(script IN ITEMS errors json kinds pytorch table)
  add_test(NAME bench.${script} COMMAND ${CMAKE_COMMAND}
    "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
    -DBENCH=$<TARGET_FILE:ranvier-bench> -DWRONG_PEER=$<TARGET_FILE:ranvier_bench_wrong_peer>
    -DHAS_TORCH=${RANVIER_BUILD_PYTHON} -DHAS_PEER=${dnnl_FOUND} -DHAS_XSMM=${has_xsmm} -DHAS_XSMM_BACKEND=${RANVIER_HAS_XSMM}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/${script}.cmake)
endforeach()
