#!/usr/bin/env bash
# Prints the licences and notices of all that is linked into the given packages, for $GOOS and $GOARCH.
# Each argument is MODULE-FOLDER:PACKAGES.
set -euo pipefail
shopt -s nullglob nocaseglob
export LC_ALL=C

section() { printf '\n======== %s\n\n' "$1"; }

echo "berm is under the Apache License 2.0, in LICENSE. Its programs also hold the following."
section "The Go standard library, $(go env GOVERSION)"
# Distributions move this file.
cat "$(go env GOROOT)/LICENSE" 2>/dev/null || echo 'BSD-3-Clause: https://go.dev/LICENSE'

for argument; do
	go list -C "${argument%%:*}" -deps \
		-f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}|{{.Dir}}|{{$.Dir}}{{end}}{{end}}' "${argument#*:}" || exit
done | while IFS='|' read -r module top dir; do
	# A package may have a licence of its own, or be in a folder that has.
	found=
	while [[ $dir == "$top"* ]]; do
		for file in "$dir"/{licen[sc]e,copying,notice,patents}*; do
			[[ ! -f $file || $file == *.go ]] || { found=1 && echo "$module${file#"$top"}|$file"; }
		done
		dir=${dir%/*}
	done
	[ -n "$found" ] || { echo "$module has no licence file" >&2 && exit 1; }
done | sort -u | while IFS='|' read -r name file; do
	section "$name"
	cat "$file"
done
