#!/usr/bin/env bash
# Usage: run.sh BUILD SECONDS. Runs each fuzzer for that long. What they learn stays in BUILD.
set -euo pipefail

suites=$(cd "$(dirname "$0")/../../bench/suites" && pwd)
cd "$1/tests/libfuzzer"
mkdir -p corpus/c_descriptions corpus/problem_strings
# The start of each suite has its options and a few problems.
for suite in "$suites"/*/*.txt; do
  grep --invert-match --max-count=4 '^#\|^$' "$suite" >"corpus/problem_strings/${suite//\//_}"
done

export RANVIER_NUM_THREADS=1 ASAN_OPTIONS=detect_stack_use_after_return=0
# The limits leave room for the largest table of resampling taps that a plan may build.
for name in c_descriptions problem_strings; do
  "./fuzz_$name" -max_total_time="$2" -max_len=300 -timeout=60 -rss_limit_mb=8192 -verbosity=0 \
    -print_final_stats=1 "corpus/$name"
done
