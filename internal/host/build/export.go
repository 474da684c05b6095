package build

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// export gives take the items of [sandbox.Sandbox.Export], with their relative paths.
func export(ctx context.Context, box *sandbox.Sandbox, pattern string, limit int64, take func(string, *guestwire.Item) error) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(box.Transfers.Export(ctx, w, pattern, limit)) }()
	var parts []string
	err := guestwire.ReadDisk(r, func(item *guestwire.Item) error {
		if item.Kind == guestwire.ItemExtent || item.Depth == 0 {
			return take(".", item)
		}
		parts = append(parts[:item.Depth-1], item.Name)
		if name := path.Join(parts...); len(name) < filetree.MaxPath {
			return take(name, item)
		}
		return fmt.Errorf("a path is over the limit of %d bytes", filetree.MaxPath)
	})
	if err == nil { // the export may yet fail
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

// Tar writes a sandbox's whole root as a plain tarball, of files that add up to at most limit bytes.
func Tar(ctx context.Context, box *sandbox.Sandbox, w io.Writer, limit int64) error {
	archive, zeros := tar.NewWriter(w), make([]byte, guestwire.MaxExtent)
	var at, size int64 // in the last file
	fill := func(to int64) (err error) {
		for n := 0; at < to && err == nil; at += int64(n) {
			n, err = archive.Write(zeros[:min(to-at, guestwire.MaxExtent)])
			err = cmp.Or(err, context.Cause(ctx))
		}
		return err
	}
	types := map[guestwire.ItemKind]byte{guestwire.ItemFolder: tar.TypeDir, guestwire.ItemFile: tar.TypeReg, guestwire.ItemSymlink: tar.TypeSymlink,
		guestwire.ItemHardLink: tar.TypeLink, guestwire.ItemFIFO: tar.TypeFifo}
	room := limit
	err := export(ctx, box, "", limit, func(name string, item *guestwire.Item) error {
		if item.Kind == guestwire.ItemExtent {
			err := fill(item.Offset)
			n, writeErr := io.WriteString(archive, item.Data)
			at += int64(n)
			return cmp.Or(err, writeErr)
		}
		if err := fill(size); err != nil || item.Kind == guestwire.ItemKept {
			return err
		}
		h := &tar.Header{Typeflag: types[item.Kind], Name: name, Linkname: item.Data, Mode: int64(item.Mode),
			Uid: int(item.UID), Gid: int(item.GID), ModTime: time.Unix(0, item.ModTime).Truncate(time.Second)}
		switch item.Kind {
		case guestwire.ItemFile:
			h.Size = item.Size
		case guestwire.ItemHardLink:
			h.Linkname = strings.TrimPrefix(item.Data, "/")
		}
		if at, size, room = 0, h.Size, room-h.Size; room < 0 {
			return errhint.With(fmt.Errorf("the image is larger than %s", policy.Size(limit)), "If that is expected, raise --max-size.")
		}
		return archive.WriteHeader(h)
	})
	if err != nil {
		return err
	}
	if err := fill(size); err != nil {
		return err
	}
	return archive.Close()
}

// Package writes a state as `docker save` would, and returns the folder, for the image store to import.
func (b *Builder) Package(ctx context.Context, s *State, limit int64) (string, error) {
	dir, sum := b.Path("image"), sha256.New()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	layer, err := os.Create(dir + "/layer.tar")
	if err != nil {
		return "", err
	}
	defer layer.Close()
	w := bufio.NewWriterSize(io.MultiWriter(layer, sum), guestwire.MaxPayload)
	if err := b.WithSandbox(ctx, s, func(box *sandbox.Sandbox) error { return Tar(ctx, box, w, limit) }); err != nil {
		return "", err
	}
	if err := w.Flush(); err != nil {
		return "", err
	}
	type object = map[string]any
	config, err := json.Marshal(object{"os": "linux", "architecture": runtime.GOARCH, "config": object{"Env": s.Environ()},
		"rootfs": object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sum.Sum(nil))}}})
	if err != nil {
		return dir, err
	}
	if err := os.WriteFile(dir+"/config.json", config, 0o600); err != nil {
		return dir, err
	}
	return dir, os.WriteFile(dir+"/manifest.json", []byte(`[{"Config": "config.json", "Layers": ["layer.tar"]}]`), 0o600)
}
