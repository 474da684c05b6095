#!/bin/sh
# What `make test-vm` runs in the VM, once as root and once as a logged-in user.
set -eu
export BERM_TEST_BIN="$PWD"
# -short only shrinks the 1 GiB upload, which the emulator would hash for ten minutes.
set -- -test.short -test.v -test.timeout 30m "$@"

./berm doctor
# From a login, each sandbox gets a scope of its own from systemd.
BERM_TEST_CGROUP='cgroup v2, delegated by systemd' ./container.test -test.run '^Test(Tier|Jail)' "$@"
./berm.test -test.run '^Test(Scripts|Process|Host)' "$@"

# In a unit that was delegated to it, berm makes cgroups below its own.
[ "$(id -u)" = 0 ] && manager=--system || manager=--user
BERM_TEST_CGROUP='and cgroup v2' systemd-run "$manager" --quiet --scope -p Delegate=yes \
	./container.test -test.v -test.run 'ExpectedCgroup|OuterCap|Tier/limits/(seventy|CPU_limit_holds)'

# Many desktops have no newuidmap, so their sandboxes have a cgroup and one uid.
if [ "$(id -u)" != 0 ]; then
	PATH=/nowhere ./container.test -test.v -test.run 'OuterCap|PrivateLayer|Tier/(limits/seventy|guest/(survives|can))'
fi
