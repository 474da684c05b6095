package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/image/layer"
)

// A Local is an image in a file or a folder.
type Local struct {
	// Path is "-" for the standard input.
	Path string
	// Name, which is canonical, picks one image from an archive of several.
	Name string
	// Home is berm's state folder, which no image may hold.
	Home string
	// Spool is a path for a plain copy of an archive that can't be read in place.
	Spool  string
	Budget layer.Budget
}

// An opener opens a regular file in an archive or a folder, and gives its size.
type opener func(name string) (io.ReadCloser, int64, error)

// Open finds out what kind of image it is. That can be read until ctx ends.
func (l Local) Open(ctx context.Context) (*Image, error) {
	f := os.Stdin
	if l.Path != "-" {
		var err error
		if f, err = os.Open(l.Path); err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { f.Close() })
	}
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return l.archive(ctx, f)
	}
	root, err := os.OpenRoot(l.Path)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { root.Close() })
	top, err := f.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	im, err := l.packaged(func(name string) (io.ReadCloser, int64, error) { return openRegular(root, name) }, top)
	if im != nil || err != nil {
		return im, err
	}
	return l.folder(root)
}

func openRegular(root *os.Root, name string) (io.ReadCloser, int64, error) {
	f, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0) // a FIFO must not block
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, 0, fmt.Errorf("%q is not a regular file", name)
	}
	return f, info.Size(), nil
}

func (o opener) read(name string) ([]byte, error) {
	r, _, err := o(path.Clean(name))
	return readSmall(r, err)
}

// packaged reads an OCI layout or what `docker save` wrote. It returns no image, and
// no error, for anything else. Top has the names at the top level.
func (l Local) packaged(open opener, top []string) (*Image, error) {
	if _, err := open.read("oci-layout"); err == nil {
		blob := func(digest string) (io.ReadCloser, error) {
			r, _, err := open("blobs/" + strings.Replace(digest, ":", "/", 1))
			return r, err
		}
		index, err := open.read("index.json")
		if err != nil {
			return nil, err
		}
		return repository{manifest: blob, blob: blob, wanted: l.Name}.image(index)
	}
	var saved []savedImage
	if text, _ := open.read("manifest.json"); json.Unmarshal(text, &saved) == nil && len(saved) > 0 && saved[0].Config != "" {
		return l.saved(open, saved)
	}
	if slices.Contains(top, "manifest.json") && slices.ContainsFunc(top, open.holdsLayers) {
		return nil, errhint.With(errors.New("it is damaged: it has the layers that `docker save` writes, and its manifest.json lists no image"),
			"Save or copy it again.")
	}
	return nil, nil
}

// holdsLayers reports whether a top-level name is one under which Docker saves layers.
func (o opener) holdsLayers(dir string) bool {
	r, _, err := o(dir + "/layer.tar")
	if err == nil {
		r.Close()
	}
	return err == nil || dir == "blobs"
}

type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

// saved reads the older form of `docker save`. That has no manifest with a digest, so
// an image is known by its configuration's, as it is in Docker.
func (l Local) saved(open opener, all []savedImage) (*Image, error) {
	var labels []label
	for i, s := range all {
		for _, name := range s.RepoTags {
			labels = append(labels, label{name: name, tag: tagOf(name, "latest"), content: s.Config, index: i})
		}
	}
	i, err := pick(labels, l.Name)
	if err != nil && len(all) > 1 {
		return nil, err
	}
	config, err := open.read(all[i].Config)
	if err != nil {
		return nil, fmt.Errorf("reading its configuration: %w", err)
	}
	named := "sha256:" + strings.TrimPrefix(strings.TrimSuffix(path.Base(all[i].Config), ".json"), "sha256:")
	if image.IsDigest(named) && named != digestOf(config) {
		return nil, fmt.Errorf("reading its configuration: %w", mismatch(named, digestOf(config)))
	}
	var layers []Layer
	for _, name := range all[i].Layers {
		r, size, err := open(path.Clean(name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("it lacks the layer %.200q", name)
		} else if err != nil {
			return nil, err
		}
		r.Close()
		layers = append(layers, Layer{Size: size, open: func() (io.ReadCloser, error) {
			r, _, err := open(path.Clean(name))
			return r, err
		}})
	}
	return configured(image.OfConfig, digestOf(config), config, layers)
}
