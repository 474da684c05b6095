package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// tick is more than a file's times lag behind the clock.
const tick = 20 * time.Millisecond

// A changeTracker tells what the workload has changed from what it was given.
//
// An overlay copies up each folder above a change, which gives that a new ctime. So a walk
// that enters only what has a recent one finds every change, and sees little else.
type changeTracker struct {
	// Any time from the claim on is recent, and so is an earlier one that the clock has shown. It is in Unix nanoseconds.
	claimed   int64
	additions []addition
}

// An addition is one of the claim's, by its real path. It belongs to the task, and not to the disk.
type addition struct {
	path, text string
	made       bool
}

// noteClaim must come before the claim's additions are made.
func (h *changeTracker) noteClaim(c *guestwire.Claim) {
	if clock.read(); h.claimed == 0 {
		h.claimed = min(c.Time, time.Now().UnixNano())
	}
	for _, a := range c.Files {
		_, err := os.Stat(a.Path)
		h.additions = append(h.additions, addition{path.Join("/", resolveLinks(a.Path)), a.Text, err != nil})
	}
}

func (h *changeTracker) changed(stat *unix.Stat_t) bool {
	earliest := stat.Ctim.Nano()
	latest := earliest + int64(tick)
	if stat.Ctim.Nsec == 0 { // the filesystem may keep only seconds
		latest += int64(time.Second)
	}
	return latest >= h.claimed || clock.shown(span{earliest, latest})
}

// excludedPaths has the paths that are no part of the disk: the kernel's, and what is mounted from outside.
type excludedPaths map[string]bool

func (f excludedPaths) check(full string) error {
	for name := full; name != "/"; name = path.Dir(name) {
		if f[name] {
			return fmt.Errorf("%s is not on the sandbox's disk", full)
		}
	}
	return nil
}

func findExcludedPaths() (excludedPaths, error) {
	fd, err := unix.Openat(proc, "self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("listing the mounts: %w", err)
	}
	f := os.NewFile(uintptr(fd), "mountinfo")
	defer f.Close()
	text, err := io.ReadAll(f)
	paths := excludedPaths{"/proc": true, "/sys": true, "/dev": true}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(text)) {
		// The host image's /usr is an overlay of its own.
		if f := strings.Split(line, " "); len(f) > 5 && f[4] != "/" {
			paths[unescape.Replace(f[4])] = f[4] != "/usr" || !strings.HasPrefix(f[5], "rw")
		}
	}
	return paths, err
}

// A saver walks the disk while the workload may be changing it, so it follows no link.
type saver struct {
	changeTracker
	whole   bool
	oneUser bool
	foreign excludedPaths
	put     func(*guestwire.Item) error
	keeps   func(full string, stat *unix.Stat_t) bool // if not nil, it picks the files to send only the names of
	linked  map[inode]string
	buf     []byte
	zeros   int64 // how many were read, for want of a way to skip them
}

// The layers of an overlay may use the same numbers.
type inode struct {
	device, number uint64
	changed        int64
}

func (g *guest) saveDisk(ch *guestwire.Channel, req *guestwire.Disk) (err error) {
	g.mu.Lock()
	s := &saver{changeTracker: g.history, whole: req.Whole, oneUser: g.OneUser, buf: make([]byte, guestwire.MaxExtent)}
	g.mu.Unlock()
	if s.foreign, err = findExcludedPaths(); err != nil {
		return err
	}
	if err := ch.SendStatus(nil); err != nil {
		return err
	}
	err = guestwire.WriteDisk(ch, func(put func(*guestwire.Item) error) error {
		if s.put = put; req.Path != "" {
			return s.matches(req.Path)
		}
		s.linked = map[inode]string{}
		return s.visit(unix.AT_FDCWD, "/", "/", 0)
	})
	return errors.Join(err, ch.Send(guestwire.KindEnd, nil))
}

// matches saves what a pattern names. The host takes that apart, so it has no hard links.
func (s *saver) matches(pattern string) error {
	names, err := filepath.Glob(pattern)
	put := s.put
	if err == nil {
		err = put(&guestwire.Item{Kind: guestwire.ItemFolder})
	}
	for i := 0; i < len(names) && err == nil; i++ {
		s.put = func(item *guestwire.Item) error {
			renamed := *item
			if item.Depth == 1 {
				renamed.Name = path.Base("/top" + names[i]) // the root has no name
			}
			return put(&renamed)
		}
		full := path.Join("/", resolveLinks(names[i]))
		if err = s.foreign.check(full); err == nil {
			err = s.visit(unix.AT_FDCWD, full, full, 1)
		}
	}
	return err
}

func (s *saver) visit(dir int, name, full string, depth int) error {
	err := s.entry(dir, name, full, depth)
	if errors.Is(err, unix.ENOENT) { // it has gone meanwhile
		return nil
	} else if errno, ok := err.(unix.Errno); ok { //nolint:errorlint // one from further down has its path
		return &fs.PathError{Op: "reading", Path: full, Err: errno}
	}
	return err
}

func (s *saver) entry(dir int, name, full string, depth int) error {
	item := &guestwire.Item{Kind: guestwire.ItemKept, Depth: depth, Name: name}
	if len(full) >= filetree.MaxPath {
		return fmt.Errorf("a path is over the limit of %d bytes: %.200s", filetree.MaxPath, full)
	} else if s.foreign[full] {
		return s.put(item)
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	} else if depth > 0 && !s.whole && !s.changed(&stat) {
		return s.put(item)
	}
	if s.keeps != nil && stat.Mode&unix.S_IFMT != unix.S_IFSOCK && s.keeps(full, &stat) && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return s.put(item)
	}
	item.Mode, item.UID, item.GID, item.ModTime = stat.Mode&0o7777, stat.Uid, stat.Gid, stat.Mtim.Nano()
	kind := stat.Mode & unix.S_IFMT
	// With one uid the guest has only an owner's rights, which a mode can withhold.
	if need := map[uint32]uint32{unix.S_IFDIR: 0o500, unix.S_IFREG: 0o400}[kind]; s.oneUser && item.Mode&need != need &&
		unix.Fchmodat(dir, name, item.Mode|need, 0) == nil {
		defer unix.Fchmodat(dir, name, item.Mode, 0) //nolint:errcheck // it may have gone
	}
	switch kind {
	case unix.S_IFDIR:
		return s.folder(dir, full, item)
	case unix.S_IFREG:
		return s.file(dir, full, item, &stat)
	case unix.S_IFLNK:
		n, err := unix.Readlinkat(dir, name, s.buf)
		if err != nil {
			return err
		}
		item.Kind, item.Data = guestwire.ItemSymlink, string(s.buf[:n])
	case unix.S_IFIFO:
		item.Kind = guestwire.ItemFIFO
	default: // a socket is nothing without its listener
		return nil
	}
	return s.put(item)
}

func openIn(dir int, name string, flags int) (*os.File, int, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, -1, err
	}
	return os.NewFile(uintptr(fd), name), fd, nil
}

func (s *saver) folder(dir int, full string, item *guestwire.Item) error {
	f, fd, err := openIn(dir, item.Name, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	if err != nil {
		return err
	}
	slices.Sort(names)
	item.Kind, item.Labels = guestwire.ItemFolder, labels(full)
	err = s.put(item)
	for i := 0; i < len(names) && err == nil; i++ {
		err = s.visit(fd, names[i], filepath.Join(full, names[i]), item.Depth+1)
	}
	return err
}

func (s *saver) file(dir int, full string, item *guestwire.Item, stat *unix.Stat_t) error {
	id := inode{stat.Dev, stat.Ino, stat.Ctim.Nano()}
	if first, ok := s.linked[id]; ok {
		item.Kind, item.Data = guestwire.ItemHardLink, first
		return s.put(item)
	}
	f, _, err := openIn(dir, item.Name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	item.Kind, item.Size, item.Labels = guestwire.ItemFile, stat.Size, labels(full)
	var content sparse = f
	if text, made, ok := s.withoutAdditions(full, f); ok && made && text == "" {
		return nil
	} else if ok {
		content, item.Size = strings.NewReader(text), int64(len(text))
	}
	if stat.Nlink > 1 && s.linked != nil {
		s.linked[id] = full
	}
	if err := s.put(item); err != nil {
		return err
	}
	if err := s.extents(content, item.Size); err != nil {
		return fmt.Errorf("reading %s: %w", full, filetree.Cause(err))
	}
	return nil
}

// withoutAdditions returns the text of a file that the claim added to, or made.
func (s *saver) withoutAdditions(full string, f *os.File) (text string, made, ok bool) {
	const most = 16 << 20
	for _, a := range s.additions {
		if a.path != full {
			continue
		}
		if !ok {
			b, err := io.ReadAll(io.LimitReader(f, most))
			if err != nil || len(b) == most {
				return "", false, false
			}
			text, made, ok = string(b), a.made, true
		}
		text = strings.Replace(text, a.text, "", 1)
	}
	return text, made, ok
}

type sparse interface {
	io.ReaderAt
	io.Seeker
}

// extents sends the blocks that aren't all zeros, so that a sparse file stays so.
func (s *saver) extents(f sparse, size int64) error {
	const block, mostZeros = 4096, 8 << 30
	var zeros [block]byte
	blank := func(b []byte) bool { return bytes.HasPrefix(zeros[:], b[:min(block, len(b))]) }
	for at := int64(0); at < size; {
		n, err := f.ReadAt(s.buf[:min(size-at, guestwire.MaxExtent)], at)
		if n == 0 && errors.Is(err, io.EOF) { // it has shrunk meanwhile
			return nil
		} else if n == 0 {
			return err
		}
		hole := false
		for from, to := 0, 0; from < n; from = to {
			for hole = blank(s.buf[from:n]); to < n && blank(s.buf[to:n]) == hole; {
				to = min(to+block, n)
			}
			if hole {
				continue
			}
			if err := s.put(&guestwire.Item{Kind: guestwire.ItemExtent, Offset: at + int64(from), Data: string(s.buf[from:to])}); err != nil {
				return err
			}
		}
		if at += int64(n); !hole {
			continue
		}
		if next, err := f.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return nil
		} else if err == nil && next > at {
			at = next
		} else if s.zeros += int64(n); s.zeros > mostZeros {
			return errors.New("it is a huge sparse file, whose holes this tier can't skip; remove it")
		}
	}
	return nil
}
