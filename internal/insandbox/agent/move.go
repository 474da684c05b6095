package agent

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

func (f fileOp) move() error {
	_, err := f.describe(f.Path)
	if err == nil {
		err = f.makeParents(f.To)
	}
	if err != nil {
		return err
	}
	from, to := resolveParent(f.Path), resolveParent(f.To)
	if err = f.root.Rename(from, to); errors.Is(err, unix.EXDEV) {
		err = f.moveAcross(from, to)
	}
	if err != nil {
		return err
	}
	return f.send(f.To)
}

// moveAcross is for a move into or out of a volume. It removes nothing until the copy is whole and in place.
func (f fileOp) moveAcross(from, to string) error {
	mounts, err := findExcludedPaths()
	if err != nil {
		return err
	}
	for mount := range mounts {
		if strings.HasPrefix(mount+"/", path.Join("/", from)+"/") {
			return invalid("a filesystem is mounted there, or below")
		}
	}
	draft := path.Join(path.Dir(to), uploadPrefix+strconv.FormatUint(rand.Uint64(), 36))
	defer f.root.RemoveAll(draft) //nolint:errcheck // it has been renamed, if all went well
	x := filetree.NewExtractor(func(filetree.Entry) (*os.Root, string, error) { return openParent("/" + draft) })
	defer x.Close()
	err = filetree.Walk(f.root, from, outsideProc, func(e filetree.Entry, content io.Reader) error {
		if e.Kind == filetree.Skipped {
			return invalid("it can't be moved to another filesystem, because of " + e.Path + ": " + e.Target)
		}
		return x.Add(e, content)
	})
	if err != nil {
		return err
	}
	if err := f.root.Rename(draft, to); err != nil {
		return err
	}
	return f.root.RemoveAll(from)
}
