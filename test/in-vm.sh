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

if [ "$(id -u)" = 0 ]; then
	# In a service that was delegated to it, berm makes cgroups below its own.
	for account in root user; do
		systemd-run --quiet --pipe --wait --same-dir -p Delegate=yes -p User=$account \
			-E BERM_TEST_BIN -E BERM_TEST_CGROUP='and cgroup v2' \
			./container.test -test.v -test.run 'ExpectedCgroup|OuterCap|Tier/limits/(seventy|CPU_limit_holds)'
	done
else
	# Many desktops have no newuidmap, so their sandboxes have a cgroup and one uid.
	PATH=/nowhere ./container.test -test.v -test.run 'OuterCap|PrivateLayer|Tier/(limits|guest)/(seventy|survives|debugged)'
fi
