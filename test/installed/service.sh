#!/bin/sh
# What `make test-service` runs, as root of the VM rig: the .deb's unit, under a real systemd.
set -eux
[ "$(cat /etc/hostname)" = berm-vm ]
trap '[ $? = 0 ] || journalctl --no-pager -u berm' EXIT
as_berm() { runuser -u berm -- env BERM_HOME=/var/lib/berm berm "$@"; }
start() {
	systemctl restart berm
	for _ in $(seq 60); do
		systemctl --quiet is-active berm
		if variables=$(as_berm env); then
			eval "$variables"
			return
		fi
	done
	false
}

dpkg -i berm_*.deb
[ "$(systemctl is-enabled berm) $(systemctl is-active berm)" = 'disabled inactive' ]

start
[ "$(berm run --server -- python3 -c 'print(6 * 7)')" = 42 ]
id=$(berm create)
# It has a cgroup below the service's, and a network device.
find /sys/fs/cgroup/system.slice/berm.service -mindepth 2 -name memory.max -exec cat {} + | grep -q '^[0-9]'
berm exec "$id" -- grep -v lo: /proc/net/dev | grep -q :
berm pause "$id"
berm resume "$id"

echo 'BERM_SERVE_FLAGS=--tier gvisor --pool 0' >/etc/default/berm
start
berm run --server --json -- true | grep -q '"tier":"gvisor"'

systemctl stop berm
[ "$(systemctl show --value -p Result berm)" = success ]
as_berm audit verify
systemctl enable --now berm
dpkg --purge berm
[ "$(systemctl is-active berm)" = inactive ]
[ ! -L /etc/systemd/system/multi-user.target.wants/berm.service ]
[ -d /var/lib/berm/audit ]
