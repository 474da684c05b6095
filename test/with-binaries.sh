#!/usr/bin/env bash
# Builds berm once, and runs a command whose tests all use that build.
set -euo pipefail

# The folder is outside the checkout, because some tests run as another account.
BERM_TEST_BIN=$(mktemp -d -t berm-test-XXXXXX)
export BERM_TEST_BIN
trap 'rm -rf "$BERM_TEST_BIN"' EXIT
chmod 755 "$BERM_TEST_BIN"
(umask 022 && make -s -C "$(dirname "$0")/.." test-binaries TO="$BERM_TEST_BIN")
"$@"
