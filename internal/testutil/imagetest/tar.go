package imagetest

import (
	"archive/tar"
	"bytes"
	"time"
)

// Then is the time of every [Entry].
var Then = time.Unix(1_000_000_000, 0)

// An Entry is a member of a tarball.
type Entry struct {
	tar.Header
	Data string
}

// File returns a regular file.
func File(name, data string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(data))}, data}
}

// Dir returns a folder.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// HardLink returns another name for a file.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// With returns the entry with another mode, and an id as its owner and group.
func (e Entry) With(mode int64, id int) Entry {
	e.Mode, e.Uid, e.Gid = mode, id, id
	return e
}

// Tar returns a tarball. It panics if the entries can't be one.
func Tar(entries ...Entry) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	for _, e := range entries {
		e.ModTime = Then
		must(w.WriteHeader(&e.Header))
		_, err := w.Write([]byte(e.Data))
		must(err)
	}
	must(w.Close())
	return b.Bytes()
}
