package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// maxUploads is how many of a tenant's are read at once. More wait.
const maxUploads = 4

// A hash is the client's, of what it meant to send. It can't be checked, so it names a file only among its tenant's.
var filesHash = regexp.MustCompile(`^[0-9a-f]{16,128}$`)

// workspace opens one in the cache of a tenant's steps and uploads. It also returns the tenant's limit on a disk.
func (f *Fleet) workspace(key tenant.Key) (_ *build.Workspace, disk int64, err error) {
	o, _, _, err := f.narrow(key, &Request{})
	if err != nil {
		return nil, 0, err
	}
	disk = int64(o.Policy.Limits.Disk)
	space, err := build.OpenWorkspace(f.shelf().path(key.Tenant, "cache"), max(8*disk, int64(4*policy.GiB)))
	return space, disk, err
}

// withUpload lends the cache, and the name of an upload there.
func (f *Fleet) withUpload(key tenant.Key, hash string, use func(_ *build.Workspace, name string, disk int64) error) error {
	if !filesHash.MatchString(hash) {
		return Invalid("%.140q is not a hash of files", hash)
	}
	space, disk, err := f.workspace(key)
	if err != nil {
		return err
	}
	defer space.Close()
	return use(space, uploadName(hash), disk)
}

func uploadName(hash string) string { return "upload-" + hash }

// HasUpload reports whether a tenant's cache has the files with a hash.
func (f *Fleet) HasUpload(key tenant.Key, hash string) (has bool, err error) {
	err = f.withUpload(key, hash, func(space *build.Workspace, name string, _ int64) error {
		has = space.Fetch(name, space.Path(name))
		return nil
	})
	return has, err
}

// Upload keeps a tarball for a build's COPY.
func (f *Fleet) Upload(ctx context.Context, key tenant.Key, hash string, tarball io.Reader) error {
	s := f.shelf()
	s.mu.Lock()
	places := cmp.Or(s.uploading[key.Tenant], make(chan struct{}, maxUploads))
	s.uploading[key.Tenant] = places
	s.mu.Unlock()
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return f.withUpload(key, hash, func(space *build.Workspace, name string, disk int64) error {
		if err := atomicfile.Stream(space.Path(name), 0o600, func(w io.Writer) error {
			n, err := io.Copy(w, io.LimitReader(tarball, disk+1))
			if n > disk {
				return netrules.Exceeds("the files are larger than a sandbox's %s disk", policy.Size(disk))
			}
			return err
		}); err != nil {
			return err
		}
		return space.Keep(name, space.Path(name))
	})
}

func (step Step) carryOut(ctx context.Context, b *build.Builder, s *build.State) error {
	args := append(slices.Clone(step.Args), "", "")
	switch step.Type {
	case "RUN":
		return b.Run(ctx, s, sandbox.Command{Args: shell(args[0]), User: args[1]}, "")
	case "COPY":
		return b.Copy(ctx, s, build.Copy{From: args[0], Dest: args[1], Owner: cmp.Or(args[2], s.User), Mode: args[3], Gather: func(bundle *build.Bundle) error {
			name := b.Path(rand.Text())
			if !b.Fetch(uploadName(step.FilesHash), name) {
				return errors.New("its files have not been uploaded; build it again")
			}
			defer os.Remove(name)
			f, err := os.Open(name)
			if err != nil {
				return err
			}
			defer f.Close()
			source := args[0] // the tarball has only what a pattern matched, so its fixed part is all that counts
			if i := strings.IndexAny(source, "*?[{"); i >= 0 {
				source, _ = path.Split(source[:i])
			}
			return bundle.Archive(f, source)
		}})
	case "WORKDIR":
		return b.Workdir(ctx, s, args[0])
	case "USER":
		s.User, _, _ = strings.Cut(args[0], ":")
	default:
		for pair := range slices.Chunk(step.Args, 2) {
			if err := CheckEnv(map[string]string{pair[0]: pair[1]}); err != nil {
				return err
			}
			value, err := expand(pair[1], byName(s.Environ()))
			if s.Setenv(pair[0], value); err != nil || len(strings.Join(s.Env, "")) > maxLabels/2 {
				return errTooManyVariables
			}
		}
	}
	return nil
}

var (
	errTooManyVariables = errors.New("the template's variables are over the limit of 128 KiB")
	expansion           = regexp.MustCompile("\\\\[$`\"\\\\]|\\$\\w+|\\$\\{\\w+\\}")
)

// expand reads a value as a shell does one in double quotes, as far as plain variables go.
func expand(value string, env map[string]string) (_ string, err error) {
	room := maxLabels
	value = expansion.ReplaceAllStringFunc(value, func(found string) string {
		if found[0] == '\\' {
			return found[1:]
		}
		found = env[strings.Trim(found, "${}")]
		if room -= len(found); room < 0 {
			found, err = "", errTooManyVariables
		}
		return found
	})
	return value, err
}
