# Only the preset "libfuzzer" links these. Elsewhere they are listed for the linter.
foreach(name IN ITEMS c_descriptions problem_strings)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_compile_options(fuzz_${name} PRIVATE -Wno-missing-field-initializers)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_libraries(fuzz_c_descriptions PRIVATE ranvier::c ranvier::ranvier)
target_link_libraries(fuzz_problem_strings PRIVATE ranvier_bench)
