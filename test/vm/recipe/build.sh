#!/bin/bash
# Usage: build.sh OUT SUITE SOURCE...
#
# Writes root.ext4, initrd and kernel into OUT. It runs as root in mount and
# pid namespaces of its own, so nothing that it mounts or starts outlives it.
set -euo pipefail
umask 022

recipe=$(dirname "$0")
out=$1
suite=$2
shift 2

packages=(
	systemd dbus dbus-user-session libpam-systemd kmod busybox-static
	uidmap e2fsprogs util-linux mount procps bash mawk strace
	python3 git gcc libc6-dev musl-tools nodejs curl qemu-system-x86
)

# Memory spares dpkg its fsyncs. The mount point has to be one that apt's
# unprivileged downloader can reach, which the cache folder is not.
mount -t tmpfs -o mode=0755 scratch /mnt
root=/mnt/root
export TMPDIR=/mnt

# shellcheck disable=SC2016 # mmdebstrap gives a hook the tree as $1.
mmdebstrap --mode=unshare --variant=essential --format=directory \
	--include="${packages[*]}" \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/info/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/usr/share/man/*' \
	--customize-hook='bash "'"$recipe"'/kernel.sh" "$1"' \
	"$suite" "$root" "$@"

cp -r "$recipe" "$root/tmp/recipe"
chroot "$root" bash /tmp/recipe/configure.sh
mv "$root/tmp/initrd" "$out/initrd"
rm -r "$root/tmp/recipe"

# Unpacking itself takes the emulated kernel seconds on every boot, so do it
# once here: QEMU boots the ELF file by its PVH entry. The offsets are those
# of the x86 boot protocol, and the payload ends with its unpacked length.
image=$(echo "$root"/boot/vmlinuz-*)
field() { od -An -j "$1" -N "$2" -t "u$2" "$image"; }
start=$((($(field 0x1f1 1) + 1) * 512 + $(field 0x248 4)))
length=$(($(field 0x24c 4) - 4))
dd if="$image" of=/mnt/payload iflag=skip_bytes,count_bytes skip="$start" count="$length" bs=1M status=none
xz -dc </mnt/payload >"$out/kernel" || zstd -dc </mnt/payload >"$out/kernel" || cp "$image" "$out/kernel"

# Every boot is thrown away, so a journal would protect nothing.
mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -m 0 -d "$root" "$out/root.ext4" 8G
