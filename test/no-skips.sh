#!/usr/bin/env bash
# Runs a verbose Go test command. In CI, a skipped test fails it, unless named here.
set -euo pipefail

allowed=(
	TestJailOuterCapHoldsWithoutTheWatchdog # an unprivileged run on cgroup v1 has no cgroup
)

log=$(mktemp)
trap 'rm -f "$log"' EXIT
"$@" 2>&1 | tee "$log" | { grep --line-buffered -vE '^\s*=== (RUN|PAUSE|CONT|NAME) ' || true; }

if [ -n "${CI:-}" ] && grep -E '^\s*--- SKIP' "$log" | grep -vwF "${allowed[@]/#/-e}"; then
	echo 'These tests were skipped, which CI does not allow.' >&2
	exit 1
fi
