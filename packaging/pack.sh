#!/usr/bin/env bash
# Packs what was built for $GOOS and $GOARCH. Nothing in the result depends on the time,
# the folder, the account or the umask: `make dist` sets VERSION and SOURCE_DATE_EPOCH.
set -euo pipefail
umask 022
export LC_ALL=C TZ=UTC
here=$(dirname "$0")
[ $# = 2 ] || { echo "usage: $0 BUILT OUT" >&2 && exit 2; }
built=$1 out=$(realpath "$2")
name=berm-${VERSION:?}-$GOOS-$GOARCH
level=${GZIP_LEVEL:-6}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

settle() { chmod -R u=rwX,go=rX,a-s "$1" && find "$1" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +; }

archive() {
	settle "$stage/$1"
	tar -C "$stage" -c --format=gnu --sort=name --owner=0 --group=0 --numeric-owner "$1" | gzip -n "-$level" >"$out/$2"
}

# A Debian version starts with a digit. Builds from before the first tag sort by their dates.
debian_version() {
	if [[ $VERSION =~ ^v?[0-9]+\. ]]; then
		sed -E 's/^v//; s/-(alpha|beta|rc)/~\1/; s/-/+/g' <<<"$VERSION"
	else
		echo "0~$(date -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).${VERSION//-/+}"
	fi
}

deb() {
	local root=$stage/deb version size
	version=$(debian_version)
	"$here/files.sh" install "$root/usr" /usr "$built/bin" "$built/share"
	rm "$root/usr/libexec/berm/installed-files" # dpkg has its own list
	# Debian's places for these.
	mv "$root/usr/share/zsh/"{site-functions,vendor-completions}
	mv "$root/usr/share/doc/berm/"{LICENSE,copyright}
	gzip -9n "$root"/usr/share/man/man1/*
	size=$(find "$root" -type f -printf '%s\n' | awk '{ kib += int(($1 + 1023) / 1024) } END { print kib }')
	install -D -t "$root/DEBIAN" "$here"/deb/{postinst,prerm,postrm}
	(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"
	printf 'Package: berm\nVersion: %s\nArchitecture: %s\nMaintainer: %s\nInstalled-Size: %s\n' "$version" "$GOARCH" "${MAINTAINER:-The berm project}" "$size" |
		cat - "$here/deb/control" >"$root/DEBIAN/control"
	settle "$root"
	dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$root" "$out/berm_${version}_$GOARCH.deb" >/dev/null
}

# A chart's version is semantic. It is the same for every architecture.
chart() {
	local version=0.0.0-g$VERSION
	[[ ! $VERSION =~ ^v?[0-9]+\.[0-9]+\.[0-9]+ ]] || version=${VERSION#v}
	cp -r "$here/helm" "$stage/berm"
	sed -i "/^# .make dist/d; s/^version: .*/version: $version\nappVersion: \"$VERSION\"/" "$stage/berm/Chart.yaml"
	archive berm "berm-$version.tgz"
}

if [ "$GOOS" = linux ]; then
	"$here/files.sh" install "$stage/$name" /usr/local "$built/bin" "$built/share"
	archive "$name" "$name.tar.gz"
	deb
	GOOS='' GOARCH='' go run "$(realpath "$here/../tools/oci")" -arch "${name##*-}" -version "$VERSION" -level "$level" \
		"$out/$name.oci.tar" "$built/bin" "$here/../LICENSE" "$built/share/doc/berm/NOTICES"
	chart
else
	install -D -t "$stage/$name" "$built"/bin/*
	install -m 644 -t "$stage/$name" "$here/../LICENSE" "$built/NOTICES"
	archive "$name" "$name.tar.gz"
fi
