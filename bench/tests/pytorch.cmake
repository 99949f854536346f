include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

# With no PyTorch, one line says why and the run goes on.
function(expect_absence python pattern)
  run(0 --torch ${python} --softmax 2x3)
  expect_match("${err}" "^ranvier-bench: going on without PyTorch: [^\n]*${pattern}[^\n]*\n$")
  expect_match("${out}" "none wrong")
endfunction()

function(write_script name text)
  file(WRITE ${name} "#!/bin/sh\n${text}\n")
  file(CHMOD ${name} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endfunction()

expect_absence(./no_python "No such file")
expect_absence(false "ended with status 1")
write_script(babbles.sh "read request; echo hello")
expect_absence(./babbles.sh "not a JSON object")

write_script(dies.sh "read request; echo '{\"version\": \"0\"}'; read request; kill -KILL $$")
run(2 --torch ./dies.sh --softmax 2x3)
expect_match("${err}" "^ranvier-bench: PyTorch's process \\(./dies.sh\\) was ended by signal 9\n$")

run(0 --torch none --softmax 2x3)
expect_match("${err}" "^$")

# Each kind that PyTorch takes part in agrees with float64, in Ranvier and in both peers.
run(0 --json ${CMAKE_CURRENT_LIST_DIR}/two_peers.txt ${CMAKE_CURRENT_LIST_DIR}/one_peer.txt)
string(JSON both GET "${out}" suites 0 summary timed)
string(JSON one GET "${out}" suites 1 summary timed)
if(HAS_PEER)
  expect_json(${both} suites 0 summary peers oneDNN compared)
endif()
if(HAS_TORCH)
  expect_json(${both} suites 0 summary peers PyTorch compared)
  expect_json(${one} suites 1 summary peers PyTorch compared)
else()
  message(STATUS "PyTorch is not required: this build has no Python package")
endif()
