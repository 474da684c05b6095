package guest

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/wire"
)

// A loader applies a saved disk. No workload runs yet, but an earlier one may have
// written the stream, so it follows no link, and stays out of what is foreign.
type loader struct {
	oneUser bool
	foreign map[string]bool
	// open are the folders above the next item, and perhaps a file after them.
	open []*loading
}

// A loading is a folder or a file that there is more to come for.
type loading struct {
	*wire.Item
	full string
	file *os.File // nil if it is foreign
	fd   int
	kept map[string]bool
}

func (g *guest) loadDisk(ch *wire.Channel, _ *wire.Disk) (err error) {
	g.mu.Lock() // keeps a claim out
	defer g.mu.Unlock()
	if g.claim != nil {
		return errors.New("the sandbox is already claimed")
	}
	l := &loader{oneUser: g.OneUser}
	if l.foreign, err = foreign(); err != nil {
		return err
	}
	if err := ch.SendStatus(nil); err != nil {
		return err
	}
	if err := wire.ReadDisk(ch.Data(), l.take); err != nil {
		return err // the host destroys the sandbox, and what is open with it
	}
	return l.finish(0)
}

func (l *loader) take(item *wire.Item) error {
	if item.Kind == wire.ItemExtent {
		last := l.open[len(l.open)-1]
		if last.file == nil {
			return nil
		}
		_, err := last.file.WriteAt([]byte(item.Data), item.Offset)
		return last.failure(err)
	}
	if err := l.finish(item.Depth); err != nil {
		return err
	}
	e, parent := &loading{Item: item, full: "/", kept: map[string]bool{}}, &loading{fd: unix.AT_FDCWD}
	if item.Depth == 0 {
		item.Name = "/"
	} else {
		parent = l.open[item.Depth-1]
		e.full, parent.kept[item.Name] = path.Join(parent.full, item.Name), true
	}
	if item.Kind == wire.ItemFolder || item.Kind == wire.ItemFile {
		l.open = append(l.open, e)
	}
	if item.Kind == wire.ItemKept || l.foreign[e.full] || item.Depth > 0 && parent.file == nil {
		return nil
	}
	return e.failure(l.create(parent.fd, e))
}

func (e *loading) failure(err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "making", Path: e.full, Err: tree.Cause(err)}
}

func (l *loader) create(dir int, e *loading) (err error) {
	if e.Kind == wire.ItemFolder {
		if e.file, e.fd, err = openIn(dir, e.Name, unix.O_DIRECTORY); err == nil {
			return nil
		}
	}
	if err := l.remove(e.full); err != nil {
		return err
	}
	switch e.Kind {
	case wire.ItemFolder:
		if err = unix.Mkdirat(dir, e.Name, 0o700); err == nil {
			e.file, e.fd, err = openIn(dir, e.Name, unix.O_DIRECTORY)
		}
		return err
	case wire.ItemFile:
		e.file, e.fd, err = openIn(dir, e.Name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
		return err
	case wire.ItemHardLink:
		return unix.Linkat(unix.AT_FDCWD, e.Data, dir, e.Name, 0)
	case wire.ItemSymlink:
		err = unix.Symlinkat(e.Data, dir, e.Name)
	default:
		err = unix.Mknodat(dir, e.Name, unix.S_IFIFO|0o600, 0)
	}
	if err != nil {
		return err
	}
	return l.describe(e)
}

// remove leaves what leads to a mount, which the sandbox that was saved may not have had.
func (l *loader) remove(full string) error {
	for name, foreign := range l.foreign {
		if rest, ok := strings.CutPrefix(name, full); ok && foreign && (rest == "" || rest[0] == '/') {
			return nil
		}
	}
	return os.RemoveAll(full)
}

// finish completes what is open at a depth and below.
func (l *loader) finish(depth int) error {
	for len(l.open) > depth {
		e := l.open[len(l.open)-1]
		l.open = l.open[:len(l.open)-1]
		if e.file == nil {
			continue
		}
		var err error
		if e.Kind == wire.ItemFile {
			err = e.file.Truncate(e.Size)
		} else {
			err = l.prune(e)
		}
		for _, label := range e.Labels {
			_ = unix.Fsetxattr(e.fd, labelPrefix+label.Name, []byte(label.Value), 0) // not every disk keeps them
		}
		if err = cmp.Or(err, e.file.Close(), l.describe(e)); err != nil {
			return e.failure(err)
		}
	}
	return nil
}

func (l *loader) prune(e *loading) error {
	names, err := e.file.Readdirnames(-1)
	for _, name := range names {
		if !e.kept[name] && err == nil {
			err = l.remove(path.Join(e.full, name))
		}
	}
	return err
}

// describe sets the owner first, as that clears the setuid bit.
func (l *loader) describe(e *loading) error {
	if !l.oneUser {
		// EINVAL: the sandbox that was saved had more ids.
		if err := unix.Lchown(e.full, int(e.UID), int(e.GID)); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	if e.Kind != wire.ItemSymlink {
		if err := unix.Chmod(e.full, e.Mode&0o7777); err != nil {
			return err
		}
	}
	when := unix.NsecToTimespec(e.ModTime)
	return unix.UtimesNanoAt(unix.AT_FDCWD, e.full, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
}
