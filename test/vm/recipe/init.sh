#!/busybox sh
# shellcheck shell=dash
# The initramfs. A failure ends PID 1, and the panic ends the VM.
set -e

/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do
	/busybox insmod "$module"
done
/busybox mount -t ext4 -o noatime /dev/vda /root
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /lib/systemd/systemd
