#!/bin/sh
# What `make test-vm` runs in the VM, once as root and once as a logged-in user.
set -eu
export BERM_TEST_BIN="$PWD"
# -short shrinks the 1 GiB upload, which the emulator would hash for ten minutes.
# The emulator is too slow for several cases at once.
flags='-test.short -test.v -test.timeout 60m -test.parallel 1'
suite() {
	name=$1
	shift
	# shellcheck disable=SC2086 # a list of flags
	"./$name.test" $flags "$@"
}

# The VM has no network device. The mocks need low ports, and to be its resolver.
export BERM_TEST_SEALED=1
if [ "$(id -u)" = 0 ]; then
	echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
	rm -f /etc/resolv.conf && echo 'nameserver 127.0.0.1' >/etc/resolv.conf
fi
network='^TestNetwork(_ci)?$/^(network|secrets)$/^(an_offline|a_denied|the_gateway|killing|it_goes)'

# From a login, each sandbox gets a scope of its own from systemd.
export BERM_TEST_CGROUP='cgroup v2, delegated by systemd'
if [ "${1:-}" = short ]; then
	suite container -test.run '^TestJail(Has|User|Root|Outer)|^TestTier/(limits|isolation|images)/(one_process|seventy|CPU_limit_holds|mounts|no_shell)'
	# gVisor is very slow under the emulator, and `make ci` has tried it as root.
	[ "$(id -u)" = 0 ] || suite gvisor -test.run '^TestTier/limits/CPU_limit_holds|^TestNetwork(_ci)?$/^secrets$/^it_goes'
	suite berm -test.run '^TestProcessKilledIs'
else
	./berm doctor
	suite container -test.run '^Test(Tier|Jail)'
	suite gvisor -test.run '^Test(Tier|Sentry)'
	suite container -test.run "$network"
	suite gvisor -test.run "$network"
	suite wasm -test.run '^Test(Modules|Sealed)'
	suite berm -test.run '^Test(Scripts|Process|Host)'
fi

if [ "$(id -u)" = 0 ] || [ "${1:-}" != short ]; then
	BERM_TEST_KERNEL=$PWD/vm PATH=$PWD:$PATH suite microvm
fi

if [ "$(id -u)" = 0 ]; then
	# In a service that was delegated to it, berm makes cgroups below its own.
	for account in root user; do
		systemd-run --quiet --pipe --wait --same-dir -p Delegate=yes -p User=$account \
			-E BERM_TEST_BIN -E BERM_TEST_CGROUP='with cgroup v2' \
			./container.test -test.v -test.parallel 1 -test.run 'ExpectedCgroup|OuterCap|Tier/limits/(seventy|CPU_limit_holds)'
	done
else
	# Many desktops have no newuidmap, so their sandboxes have a cgroup and one uid.
	PATH=/nowhere suite container -test.run 'OuterCap|PrivateLayer|Tier/(limits|guest)/(seventy|survives|debugged)'
	PATH=/nowhere suite gvisor -test.run 'Tier/limits/process_limit_is'
fi
