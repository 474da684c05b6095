package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/image/layer"
)

// archive reads a tarball: of a packaged image, or else of a root filesystem.
func (l Local) archive(ctx context.Context, f *os.File) (*Image, error) {
	start := make([]byte, magicSize)
	if _, err := f.ReadAt(start, 0); err != nil || compression(start) != "" {
		if f, err = l.spool(ctx, f); err != nil {
			return nil, err
		}
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	file := &tarball{SectionReader: io.NewSectionReader(f, 0, size)}
	open, top, err := l.index(ctx, file)
	if err != nil {
		return nil, err
	}
	if im, err := l.packaged(open, top); im != nil || err != nil {
		return im, err
	}
	if file.cut { // and no digest would show what is missing
		return nil, errhint.With(errors.New("it is cut short: it lacks the two empty blocks that end a tarball"), "Make or copy it again.")
	}
	return &Image{Kind: image.OfTarball, Layers: []Layer{{Size: size, open: func() (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(f, 0, size)), nil
	}}}}, nil
}

// A tarball notes a read beyond its end. Package tar takes one between two entries for
// the end of the archive, and makes none in an archive that is whole.
type tarball struct {
	*io.SectionReader
	cut bool
}

func (t *tarball) Read(p []byte) (int, error) {
	n, err := t.SectionReader.Read(p)
	t.cut = t.cut || n < len(p)
	return n, err
}

// spool makes a plain copy of a stream, in which it is possible to seek.
func (l Local) spool(ctx context.Context, f *os.File) (*os.File, error) {
	// Reading a pipe can't be interrupted, so that is left to a goroutine.
	r, w := io.Pipe()
	defer r.Close()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })()
	go func() {
		_, err := io.Copy(w, f)
		w.CloseWithError(err)
	}()
	plain, err := decompress(r)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	spool, err := os.Create(l.Spool)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { spool.Close() })
	return spool, new(layer.Disk).Copy(spool, l.Budget.Bound(plain))
}

// index notes where the files lie that a packaged image could refer to. It also
// returns the top-level names that they are under.
func (l Local) index(ctx context.Context, file *tarball) (opener, []string, error) {
	type member struct {
		offset, size int64
		link         string
	}
	const longestName = 200
	members := map[string]member{}
	archive := tar.NewReader(file)
	for n := 0; ctx.Err() == nil; n++ {
		h, err := archive.Next()
		if err != nil && n == 0 {
			return nil, nil, errhint.With(errors.New("it is not a tarball, or is an empty one"),
				"berm imports what `docker save` writes, an OCI layout, and a root filesystem as a tarball or a folder.")
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, nil, fmt.Errorf("reading the archive: %w", err)
		}
		if err := l.Budget.Charge(0); err != nil { // on a copy: the layers get all of it
			return nil, nil, err
		}
		switch name := path.Clean(h.Name); {
		case len(name) > longestName || len(h.Linkname) > longestName:
		case h.Typeflag == tar.TypeReg:
			offset, _ := file.Seek(0, io.SeekCurrent)
			members[name] = member{offset: offset, size: h.Size}
		case h.Typeflag == tar.TypeSymlink: // how Docker saves a layer that comes twice
			members[name] = member{link: path.Join(path.Dir(name), h.Linkname)}
		case h.Typeflag == tar.TypeLink:
			members[name] = member{link: path.Clean(h.Linkname)}
		}
	}
	top := map[string]bool{}
	for name := range members {
		first, _, _ := strings.Cut(name, "/")
		top[first] = true
	}
	return func(name string) (io.ReadCloser, int64, error) {
		m, ok := members[name]
		if m.link != "" {
			m, ok = members[m.link]
		}
		if !ok || m.link != "" {
			return nil, 0, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		}
		return io.NopCloser(io.NewSectionReader(file, m.offset, m.size)), m.size, nil
	}, slices.Collect(maps.Keys(top)), context.Cause(ctx)
}
