#!/usr/bin/env bash
# What `make test-install` runs: it builds the packages twice, and has sealed.sh install them in each way.
# With "short", it packs one build for this host twice, and makes no clone.
set -euo pipefail
cd "$(dirname "$0")/../.."
if [ "$(id -u)" != 0 ] || ! command -v dpkg >/dev/null; then
	echo 'Skipped: installing in a private mount namespace needs root and dpkg.' >&2
	[ -z "${CI:-}" ]
	exit
fi
unset MAKEFLAGS SUDO_USER
umask 022
checkout=$PWD arch=$(go env GOARCH)
work=$(mktemp -d /tmp/berm-install.XXXXXX)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

if [ "${1:-}" = short ]; then
	first=$checkout second=$checkout ways=(deb tarball) flags=("PLATFORMS=linux-$arch" GZIP_LEVEL=1)
	# Go links none of these again, if it would get the same.
	[ ! -d bin ] || install -D -t "build/linux-$arch/bin" bin/*
else
	first=$work/origin second=$work/elsewhere/clone ways=(deb tarball clone) flags=()
	# A repository of the files as they are, committed or not.
	git init -q "$first"
	git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$first"
	git -C "$first" add -A
	git -C "$first" -c user.name=test -c user.email= commit -qm 'The working tree'
	(umask 077 && git clone -q "file://$first" "$second")
fi

make -s -C "$first" dist DIST="$work/dist" "${flags[@]}"
(umask 077 && TZ=Asia/Tokyo make -s -C "$second" dist DIST="$work/again" "${flags[@]}")
(cd "$work/dist" && sha256sum --check --quiet SHA256SUMS)
diff "$work"/{dist,again}/SHA256SUMS
echo "ok  two builds give equal checksums, for $(wc -l <"$work/dist/SHA256SUMS") files"

mkdir "$work/module"
cp test/installed/testdata/main.go go.sum "$work/module"
(cd "$work/module" && go mod init example.com/user 2>/dev/null &&
	go mod edit -require github.com/berm-sandbox/berm@v0.0.0 -replace "github.com/berm-sandbox/berm=$checkout" &&
	go build -mod=mod -ldflags '-s -w' -o user .)

cp -r examples/plot "$work/example"
rm -f "$work/example/plot.png"
for way in "${ways[@]}"; do
	test/installed/sealed.sh "$way" "$work" "$arch"
done
