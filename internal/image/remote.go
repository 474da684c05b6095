package image

import (
	"fmt"
	"io/fs"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// Remote returns an image that another machine will pull. digest is empty for whatever the name stands for then.
func Remote(given, digest string) (*Image, error) {
	name, err := Canonical(given)
	if err != nil {
		return nil, err
	} else if !strings.ContainsAny(given, "/:@") { // as with berm's own store, a bare word fetches no stranger's image
		return nil, errhint.With(fmt.Errorf("a pod's image comes from a registry, and %s is a name in berm's own store", name),
			"Name one with its tag or digest, in the policy or with --image, as in python:3.13-slim.")
	}
	if _, pinned, ok := strings.Cut(name, "@"); ok {
		digest = pinned
	}
	const dir = fs.ModeDir | 0o755
	return &Image{Name: given, Digest: digest, Remote: true, Files: []File{
		{Path: "/etc", Mode: dir}, {Path: "/etc/hosts", Mode: 0o644, Data: Hosts}, {Path: "/etc/hostname", Mode: 0o644, Data: Machine + "\n"},
		{Path: "/etc/gitconfig", Mode: 0o644, Data: GitConfig},
		{Path: "/home", Mode: dir}, {Path: Home, Mode: dir, Owner: UserID}, {Path: "/root", Mode: fs.ModeDir | 0o700}, {Path: "/run", Mode: dir},
		{Path: "/tmp", Mode: dir | fs.ModeSticky | 0o777}, {Path: "/var", Mode: dir}, {Path: "/var/tmp", Mode: dir | fs.ModeSticky | 0o777},
	}}, nil
}

// Pulled returns a remote image, as the machine that pulled it describes it.
func (im Image) Pulled(digest string, env []string) *Image {
	if im.Env = environment(env); im.Digest == "" && IsDigest(digest) {
		im.Digest = digest
	}
	return &im
}

// Reference is what to pull, to get this very image.
func (im *Image) Reference() string {
	if im.Digest == "" {
		return im.Name
	}
	name, _, _ := strings.Cut(im.Name, "@")
	return name + "@" + im.Digest
}
