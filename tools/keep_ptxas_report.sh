#!/usr/bin/env bash
# A launcher for nvcc: keep_ptxas_report.sh FOLDER COMMAND...
# ptxas reports only on what it compiles, so each source's last report is kept in FOLDER for the
# builds that leave it alone.
set -uo pipefail

folder=$1
shift
for argument in "$@"; do
  [[ $argument == *.cu ]] && report=$folder/$(basename "$argument" .cu).txt
done
mkdir -p "$folder"
"$@" -Xptxas=-v 2>"$report"
status=$?
grep -Ev '^ptxas info|bytes stack frame' "$report" >&2
exit "$status"
