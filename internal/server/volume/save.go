package volume

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// FewFiles is how many are synced one by one. For more it is quicker to sync their whole filesystem.
const FewFiles = 64

// MaxAttributes bounds the names and values of one file's extended attributes, which no quota counts.
const MaxAttributes = 4096

// Save replaces the content with the saved disk that produce gives, or else changes nothing. An item that
// is kept stands for what is stored under its path. The items must have passed [guestwire.ReadDisk].
//
// A sandbox's copy is the only one of its work, so a save may go past the quota, up to what that sandbox
// can hold. If it grows the volume there, the error matches [ErrOverQuota]. Saves must not overlap.
func (l *Lease) Save(capacity Usage, produce func(func(*guestwire.Item) error) error) error {
	before, err := l.Usage()
	if err != nil {
		return err
	}
	d := &draft{Lease: l, dir: filepath.Join(l.dir, scratchName()), counted: map[uint64]bool{},
		room: Usage{max(capacity.Bytes, int64(l.quota.Bytes)), max(capacity.Files, l.quota.Files)}}
	if d.old, err = l.OpenContent(); err != nil {
		return err
	}
	defer d.discard()
	if err := produce(d.add); err != nil {
		return err
	}
	if err := d.commit(); err != nil {
		return err
	}
	if over := l.fits(d.total); over != nil && !l.Private && (d.total.Bytes > before.Bytes || d.total.Files > before.Files) {
		return fmt.Errorf("%w; %w", over, ErrOverQuota)
	}
	return nil
}

// A draft is the next content, on its way.
type draft struct {
	*Lease
	dir string
	old *os.File
	// open are the folders above the next item, and perhaps a file after them.
	open []draftEntry
	// total counts as the quota does. written leaves out holes, and is what room bounds.
	total, room Usage
	written     int64
	counted     map[uint64]bool // the kept files that have several names
	unsynced    []string
}

type draftEntry struct {
	*os.File
	*guestwire.Item
	path string
}

func (d *draft) discard() {
	for _, e := range d.open {
		e.Close()
	}
	d.old.Close()
	_ = os.RemoveAll(d.dir) // or else the next server does
}

func (d *draft) add(item *guestwire.Item) error {
	if item.Kind == guestwire.ItemExtent {
		if err := d.take(int64(len(item.Data))); err != nil {
			return err
		}
		_, err := d.open[len(d.open)-1].WriteAt([]byte(item.Data), item.Offset)
		return err
	}
	if err := d.finish(item.Depth); err != nil {
		return err
	}
	dir, name, rel := unix.AT_FDCWD, d.dir, "."
	if item.Depth > 0 {
		parent := d.open[item.Depth-1]
		dir, name, rel = int(parent.Fd()), item.Name, path.Join(parent.path, item.Name)
		d.total.Files++
	}
	if len(rel) >= filetree.MaxPath {
		return refuse(guestwire.Invalid, "the path %.100q is over %d bytes", rel, filetree.MaxPath-1)
	} else if err := d.take(0); err != nil {
		return err
	}
	if err := d.create(dir, name, rel, item); err != nil {
		return fmt.Errorf("%.200q: %w", rel, err)
	}
	return nil
}

func (d *draft) take(bytes int64) error {
	if d.written += bytes; d.written > d.room.Bytes || d.total.Files > d.room.Files {
		return refuse(guestwire.Invalid, "it holds more than the volume's quota and the sandbox's disk allow")
	}
	return nil
}

func (d *draft) create(dir int, name, rel string, item *guestwire.Item) error {
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	switch item.Kind {
	case guestwire.ItemKept:
		return d.link(d.old, rel, dir, name)
	case guestwire.ItemHardLink:
		return d.link(d.open[0].File, "."+item.Data, dir, name)
	case guestwire.ItemSymlink:
		return unix.Symlinkat(item.Data, dir, name)
	case guestwire.ItemFIFO:
		return unix.Mknodat(dir, name, unix.S_IFIFO|0o600, 0)
	case guestwire.ItemFolder:
		if err := unix.Mkdirat(dir, name, 0o700); err != nil {
			return err
		}
		flags = unix.O_DIRECTORY
	default:
		d.total.Bytes = min(d.total.Bytes+min(item.Size, 1<<61), 1<<61)
	}
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err == nil {
		d.open = append(d.open, draftEntry{os.NewFile(uintptr(fd), path.Base(rel)), item, rel})
	}
	return err
}

// OpenBeneath opens a path below a folder. It fails at any link, but for a last one that is opened with O_PATH.
func OpenBeneath(top *os.File, name string, flags int) (int, error) {
	return unix.Openat2(int(top.Fd()), name, &unix.OpenHow{Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
}

// link gives a file below top another name. The sandbox chose its path, so no link on the way is followed.
func (d *draft) link(top *os.File, from string, dir int, name string) error {
	parent, err := OpenBeneath(top, path.Dir(from), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, path.Base(from), &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if err := unix.Linkat(parent, path.Base(from), dir, name, 0); err != nil {
		return err
	}
	if top != d.old || stat.Mode&unix.S_IFMT != unix.S_IFREG || d.counted[stat.Ino] {
		return nil
	}
	if stat.Nlink > 1 {
		d.counted[stat.Ino] = true
	}
	d.total.Bytes = min(d.total.Bytes+min(stat.Size, 1<<61), 1<<61)
	return d.take(min(stat.Size, stat.Blocks*512))
}

// finish completes what is open at a depth and below.
func (d *draft) finish(depth int) error {
	for len(d.open) > depth {
		e := d.open[len(d.open)-1]
		d.open = d.open[:len(d.open)-1]
		if err := errors.Join(d.describe(e), e.Close()); err != nil {
			return err
		}
		if len(d.unsynced) <= FewFiles {
			d.unsynced = append(d.unsynced, e.path)
		}
	}
	return nil
}

func (d *draft) describe(e draftEntry) error {
	if e.Kind == guestwire.ItemFile {
		if err := e.Truncate(e.Size); err != nil {
			return err
		}
	}
	fd, room := int(e.Fd()), MaxAttributes
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if err := d.SetAccess(fd, &stat, Access{e.UID, e.GID, e.Mode & 0o7777}); err != nil {
		return err
	}
	for _, label := range e.Labels {
		if room -= len(labelPrefix) + len(label.Name) + len(label.Value); room >= 0 {
			_ = unix.Fsetxattr(fd, labelPrefix+label.Name, []byte(label.Value), 0) // not every disk keeps them
		}
	}
	when := unix.NsecToTimespec(e.ModTime)
	return unix.UtimesNano(ProcPath(fd), []unix.Timespec{when, when})
}

// commit makes the draft the next generation, once all of it is on the disk.
func (d *draft) commit() error {
	if len(d.open) == 0 {
		return refuse(guestwire.Invalid, "it is no longer a folder")
	}
	if err := d.finish(0); err != nil {
		return err
	}
	if err := d.sync(); err != nil {
		return err
	}
	d.mu.Lock()
	old := d.content()
	err := os.Rename(d.dir, filepath.Join(d.Volume.dir, strconv.Itoa(d.generation+1)))
	if err == nil {
		d.generation, d.used = d.generation+1, new(d.total)
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	if err := atomicfile.SyncDir(d.Volume.dir); err != nil {
		return err
	}
	_ = os.RemoveAll(old) // or else the next server does
	return nil
}

func (d *draft) sync() error {
	switch {
	case d.Private:
		return nil
	case len(d.unsynced) > FewFiles:
		return unix.Syncfs(int(d.old.Fd()))
	}
	return inside(d.dir, func(root *os.Root) error { return flush(root, d.unsynced...) })
}
