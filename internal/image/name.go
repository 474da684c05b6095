package image

import (
	"fmt"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
)

const (
	digits       = "0123456789"
	lowerOrDigit = "abcdefghijklmnopqrstuvwxyz" + digits
	alphanumeric = "ABCDEFGHIJKLMNOPQRSTUVWXYZ" + lowerOrDigit
)

// Canonical returns the shortest spelling of a name, under which it is stored:
// without docker.io/library/ or :latest, and without a tag beside a digest.
func Canonical(name string) (string, error) {
	invalid := func(why string) (string, error) {
		return "", errhint.With(fmt.Errorf("%.300q is not an image's name: %s", name, why),
			"Write it like mine, python:3.12-slim or registry.example/team/tool@sha256:DIGEST.")
	}
	repository, digest, pinned := strings.Cut(name, "@")
	if pinned && !IsDigest(digest) {
		return invalid("a digest is sha256: and 64 hexadecimal digits")
	}
	tag := "latest"
	if i := strings.LastIndexByte(repository, ':'); i > strings.LastIndexByte(repository, '/') {
		repository, tag = repository[:i], repository[i+1:]
	}
	if !madeOf(tag, alphanumeric+"_.-") || len(tag) > 128 || tag[0] == '.' || tag[0] == '-' {
		return invalid("a tag is up to 128 letters, digits, dots, dashes and underscores")
	}
	registry, repository := cutRegistry(repository)
	if registry != "" && !isRegistry(registry) {
		return invalid("its first part is not a host")
	}
	for part := range strings.SplitSeq(repository, "/") {
		if !madeOf(part, lowerOrDigit+"_.-") || strings.Trim(part, "_.-") != part || len(registry)+len(repository) > 254 {
			return invalid("it takes up to 255 lower-case letters and digits, with . _ - or / between them")
		}
	}

	switch registry = strings.ToLower(registry); registry {
	case "", "docker.io", "index.docker.io", "registry-1.docker.io":
		if short, ok := strings.CutPrefix(repository, "library/"); ok && !strings.Contains(short, "/") {
			repository = short
		} else if mistaken, _ := cutRegistry(repository); mistaken != "" {
			repository = "docker.io/" + repository
		}
	default:
		repository = registry + "/" + repository
	}
	switch {
	case pinned:
		return repository + "@" + digest, nil
	case tag != "latest":
		return repository + ":" + tag, nil
	}
	return repository, nil
}

// IsDigest reports whether s is a SHA-256 digest, as registries write them.
func IsDigest(s string) bool {
	sum, ok := strings.CutPrefix(s, "sha256:")
	return ok && len(sum) == 64 && madeOf(sum, digits+"abcdef")
}

func cutRegistry(name string) (registry, repository string) {
	if first, rest, ok := strings.Cut(name, "/"); ok && (first == "localhost" || strings.ContainsAny(first, ".:")) {
		return first, rest
	}
	return "", name
}

func isRegistry(host string) bool {
	if i := strings.LastIndexByte(host, ':'); i > strings.LastIndexByte(host, ']') {
		if !madeOf(host[i+1:], digits) {
			return false
		}
		host = host[:i]
	}
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		return madeOf(host[1:len(host)-1], digits+"abcdefABCDEF:")
	}
	return madeOf(host, alphanumeric+".-") && strings.Trim(host, ".-") == host
}

// madeOf stands in for regular expressions, which every task would pay to compile.
func madeOf(s, allowed string) bool { return s != "" && strings.Trim(s, allowed) == "" }
