#!/bin/bash
# Usage: kernel.sh ROOT
#
# An mmdebstrap hook that unpacks Debian's generic kernel, with every module,
# into ROOT. Installing the package would also build an initramfs for all
# hardware, which is slow both to make and to boot.
set -euo pipefail

export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG
package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2 }')

cd "$1/tmp"
apt-get -qq download "$package"
# /lib is a link to /usr/lib, which a plain extraction would replace.
dpkg-deb --fsys-tarfile "$package"_*.deb | tar -x --keep-directory-symlink -C "$1"
rm "$package"_*.deb
