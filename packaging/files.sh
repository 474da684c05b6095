#!/usr/bin/env bash
# Lays out an installation, or takes one away. `make install`, the tarballs and the .deb all have this layout.
set -euo pipefail
umask 022
here=$(dirname "$0")

case ${1:-}:$# in
install:5 | uninstall:3) ;;
*) echo "usage: $0 install FOLDER PREFIX BIN SHARE, or: $0 uninstall FOLDER PREFIX" >&2 && exit 2 ;;
esac
to=$2 prefix=${3%/}
[[ $3 == /* && $prefix != *[!A-Za-z0-9/._+-]* ]] || { echo "PREFIX must be an absolute path, of letters, digits and ._+- alone: $3" >&2 && exit 2; }

# The list of what was installed, so that a later version can take it all away.
manifest=libexec/berm/installed-files

uninstall() {
	while read -r name; do rm -f "${to:?}/$name"; done <"$to/$manifest"
	for folder in "$to"/{libexec,share,share/doc}/berm; do
		[ ! -d "$folder" ] || rmdir --ignore-fail-on-non-empty "$folder"
	done
}

if [ "$1" = uninstall ]; then
	[ -f "$to/$manifest" ] || { echo "berm is not installed in $to. Give the PREFIX and DESTDIR that it was installed with." >&2 && exit 1; }
	uninstall
	exit
fi

bin=$4 share=$5
programs=("$here"/../cmd/*/ runsc)
for program in "${programs[@]}"; do
	name=$(basename "$program")
	[[ -x $bin/$name && -d $share ]] || { echo "$bin/$name or $share is not built yet. Run make first, without sudo." >&2 && exit 1; }
done
[ ! -f "$to/$manifest" ] || uninstall

installed=(bin/berm "$manifest")
put() { install -D -m "$1" "$2" "$to/$3" && installed+=("$3"); }
fill() { put 644 <(sed "s|@PREFIX@|$prefix|" "$here/$1") "$2"; }

for program in "${programs[@]}"; do
	name=$(basename "$program")
	put 755 "$bin/$name" "libexec/berm/$name"
done
while read -r name; do put 644 "$share/$name" "share/$name"; done < <(find "$share" -type f -printf '%P\n')
put 644 "$here/../LICENSE" share/doc/berm/LICENSE
fill berm.service lib/systemd/system/berm.service
fill berm.sysusers lib/sysusers.d/berm.conf
fill berm.apparmor share/berm/apparmor-profile
# berm finds its companions beside the file that this leads to.
mkdir -p "$to/bin"
ln -sfn ../libexec/berm/berm "$to/bin/berm"
printf '%s\n' "${installed[@]}" | LC_ALL=C sort >"$to/$manifest"
