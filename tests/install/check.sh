#!/usr/bin/env bash
# Installs Ranvier in each way, and uses it from outside the checkout. To save time it reuses the
# release build's objects or does not optimize. With --optimized it builds as users do.
set -euo pipefail

"$(dirname "$0")/check_library.sh" "$@"
"$(dirname "$0")/check_pip.sh" "$@"
