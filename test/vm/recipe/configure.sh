#!/bin/bash
# Runs inside the new tree: makes it a machine that boots straight into the
# rig's job, and leaves that machine's initramfs in /tmp/initrd.
set -euo pipefail

recipe=$(dirname "$0")
release=$(basename /lib/modules/*)
depmod "$release"

echo berm-vm >/etc/hostname
printf '127.0.0.1 localhost berm-vm\n::1 localhost\n' >/etc/hosts
: >/etc/resolv.conf
# With an id, systemd doesn't take every boot for the first.
systemd-id128 new >/etc/machine-id

useradd --uid 1000 --create-home --shell /bin/bash user
grep -q ^user: /etc/subuid
grep -q ^user: /etc/subgid
# Make `runuser --login` open the kind of session that login and sshd do: with
# an audit id, and a person's rather than a background job's.
sed -i 's/.*pam_systemd.so$/session required pam_loginuid.so\n& class=user type=tty/' /etc/pam.d/runuser-l

# There is no udev, whose scan of the devices is slow under emulation. These
# are the parts of its work that a sandbox depends on.
printf '%s\n' loop overlay tun virtio_console >/etc/modules-load.d/rig.conf
printf 'z %s 0666\n' /dev/net/tun /dev/fuse >/etc/tmpfiles.d/rig.conf

cp "$recipe/rig.service" /etc/systemd/system/
systemctl --quiet mask \
	timers.target getty.target systemd-firstboot.service ldconfig.service \
	systemd-hwdb-update.service systemd-journal-catalog-update.service \
	systemd-journal-flush.service systemd-pstore.service systemd-random-seed.service \
	systemd-remount-fs.service systemd-repart.service systemd-sysusers.service \
	systemd-update-done.service systemd-update-utmp.service systemd-binfmt.service \
	dev-hugepages.mount sys-kernel-config.mount sys-kernel-debug.mount \
	sys-kernel-tracing.mount sys-fs-fuse-connections.mount modprobe@.service
mkdir -p /etc/systemd/system-generators
for generator in /lib/systemd/system-generators/*; do
	ln -s /dev/null "/etc/systemd/system-generators/${generator##*/}"
done

# The kernel has its disk driver and ext4 as modules. They are numbered so
# that the initramfs can load them in order with no modprobe.
mkdir -p /tmp/initramfs/{dev,modules,root}
cd /tmp/initramfs
cp /bin/busybox .
install -m 0755 "$recipe/init.sh" init
n=10
modprobe --set-version "$release" --show-depends --all virtio_pci virtio_blk crc32c_generic ext4 |
	awk '$1 == "insmod" && $2 !~ /crc32c-intel/ && !seen[$2]++ { print $2 }' |
	while read -r module; do
		cp "$module" "modules/$((n++))-${module##*/}"
	done
find . | busybox cpio -o -H newc >/tmp/initrd
cd /
rm -r /tmp/initramfs
