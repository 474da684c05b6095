#!/usr/bin/env bash
# A short tour of berm, for `make demo`. It works in build/demo, with its own records.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
rm -rf "$repo/build/demo"
mkdir -p "$repo/build/demo"
cd "$repo/build/demo"
cp "$repo"/examples/plot/{sales.csv,plot.py} .
export PATH="$repo/bin:$PATH" BERM_HOME="$PWD/state"

# step STATUS TITLE COMMAND runs a command that is expected to exit with STATUS.
step() {
	printf '\n# %s\n$ %s\n' "$2" "$3"
	status=0
	bash -c "$3" </dev/null || status=$?
	[ "$status" = 0 ] || echo "(exit status $status)"
	[ "$status" = "$1" ]
}

step 0 'What this host can do' 'berm doctor'
step 0 "A sandbox has the host's programs, and none of its files" "berm run -- sh -c 'id; ls -A /home'"
step 2 'It is offline, and berm says what it tried' 'berm run -- getent hosts example.org'
step 0 'Files go in and come out by name' \
	"berm run --in sales.csv --out top.csv -- sh -c 'sort -t, -k3 -nr sales.csv | head -3 >top.csv' && cat top.csv"
if /usr/bin/python3 -c 'import pandas, matplotlib' 2>/dev/null; then
	step 0 'A pandas and matplotlib script, whose picture ends up in build/demo' \
		'berm run --in sales.csv --in plot.py --out plot.png -- python3 plot.py && ls -l plot.png'
else
	printf '\n# With pandas and matplotlib installed for /usr/bin/python3, the tour draws a chart here.\n'
fi
step 137 'A runaway is stopped, with the reason' "berm run --memory 64MiB -- tail /dev/zero"
step 124 'So is one that never ends' 'berm run --timeout 1s -- sleep 60'
step 0 'gVisor gives a task a kernel of its own, in user space' "berm run --tier gvisor -- uname -sr"
GOOS=wasip1 GOARCH=wasm go build -C "$repo" -o "$PWD/hello.wasm" ./test/bench/hello
step 0 'A WebAssembly program gets the wasm tier' 'berm run hello.wasm'
step 125 'A task that needs more isolation than is here is refused' \
	"echo 'risk: {tenants: multi}' >multi.yaml; berm run -p multi.yaml -- true"
step 0 'Each run left a record, which can be verified' 'berm audit list && berm audit verify'
