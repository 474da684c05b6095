package agent

import (
	"cmp"
	"errors"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A fileStamp changes when its file does.
type fileStamp struct {
	inode uint64
	// links is needed because a new hard link doesn't always change a file's times under gVisor.
	links         uint64
	size, changed int64
	mode, uid     uint32
	// content stands for what a process can write through memory with no change to the file's times.
	content uint64
	// recent says that the file may yet change and keep its times.
	recent bool
}

// A manifest has the stamps of a folder as it was saved, by path.
type manifest struct {
	number int64
	stamps map[string]fileStamp
}

// manifests has the last one of each folder.
var manifests sync.Map

// saveFolder sends what has changed in a volume's copy. The host has stopped the workload.
func (g *guest) saveFolder(ch *guestwire.Channel, req *guestwire.Folder) error {
	if err := ch.SendStatus(nil); err != nil {
		return err
	}
	return errors.Join(g.sendFolder(ch, req), ch.Send(guestwire.KindEnd, nil))
}

func (g *guest) sendFolder(ch *guestwire.Channel, req *guestwire.Folder) error {
	resolved, _ := filepath.EvalSymlinks(req.Path)
	if resolved != req.Path || !isFolder(req.Path) {
		return invalid("it is no longer a folder")
	}
	awaitStopped()
	var base map[string]fileStamp
	if last, ok := manifests.Load(req.Path); ok && last.(manifest).number == req.Base {
		base = last.(manifest).stamps
	}
	now, err := g.stampFolder(req.Path)
	if err != nil {
		return err
	}
	manifests.Store(req.Path, manifest{req.Next, now})
	if req.Known || maps.EqualFunc(base, now, unchanged) {
		return nil
	}
	return guestwire.WriteDisk(ch, func(put func(*guestwire.Item) error) error {
		return g.walkFolder(req.Path, put, func(full string, stat *unix.Stat_t) bool {
			old, ok := base[full]
			return ok && unchanged(old, stampOf(stat, now[full].content))
		})
	})
}

func unchanged(old, now fileStamp) bool {
	now.recent = false
	return old == now
}

func stampOf(stat *unix.Stat_t, content uint64) fileStamp {
	stamp := fileStamp{inode: stat.Ino, mode: stat.Mode, uid: stat.Uid, content: content}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR { // what a folder holds has stamps of its own
		stamp.size, stamp.changed = stat.Size, stat.Ctim.Nano()
		stamp.links = uint64(stat.Nlink) //nolint:unconvert // it has 32 bits on arm64
	}
	return stamp
}

var contentSeed = maphash.MakeSeed()

// stampFolder reads each file if the disk is one that never notes a write through memory. Any other notes
// the first after each mapping, so there a file that is still mapped just counts as changed.
func (g *guest) stampFolder(dir string) (map[string]fileStamp, error) {
	reads, mapped := g.DiskInMemory || g.GVisor || g.Pod, map[string]bool{}
	if !reads {
		mapped = mappedForWriting(dir)
	}
	stamps, contents := map[string]fileStamp{}, map[uint64]uint64{} // the second is by inode, as a file may have several names
	var current uint64
	err := g.walkFolder(dir, func(item *guestwire.Item) error {
		if item.Kind == guestwire.ItemExtent {
			contents[current] += maphash.String(contentSeed, item.Data) * uint64(2*item.Offset+1)
		}
		return nil
	}, func(full string, stat *unix.Stat_t) bool {
		stamp, settles := stampOf(stat, 0), 20*time.Millisecond // a file's times lag behind the clock
		if stat.Ctim.Nsec == 0 {                                // the filesystem may keep only seconds
			settles += time.Second
		}
		stamp.recent = time.Since(time.Unix(0, stamp.changed)).Abs() < settles
		if stamps[full], current = stamp, stat.Ino; mapped[full] {
			contents[current] = rand.Uint64()
		}
		return !reads
	})
	for full, stamp := range stamps {
		stamp.content = contents[stamp.inode]
		stamps[full] = stamp
	}
	return stamps, err
}

// walkFolder asks keeps about each entry, and sends only the name of one that it keeps. A folder is entered all the same.
func (g *guest) walkFolder(dir string, put func(*guestwire.Item) error, keeps func(string, *unix.Stat_t) bool) error {
	s := &saver{whole: true, oneUser: g.OneUser, keeps: keeps, linked: map[inode]string{}, buf: make([]byte, guestwire.MaxExtent)}
	s.put = func(item *guestwire.Item) error {
		if item.Kind == guestwire.ItemHardLink {
			item.Data = strings.TrimPrefix(item.Data, dir)
		}
		return put(item)
	}
	return s.visit(unix.AT_FDCWD, dir, dir, 0)
}

// awaitStopped waits for the system calls that were under way when the workload was told to stop.
func awaitStopped() {
	pids, _ := workloadPids() // with none listed, there is none to wait for
	pollBriefly(func() bool {
		pids = slices.DeleteFunc(pids, func(pid int) bool {
			_, state, _ := strings.Cut(readText(strconv.Itoa(pid)+"/status"), "\nState:\t")
			return !strings.HasPrefix(state, "R")
		})
		return len(pids) == 0
	})
}

// mappedForWriting returns the files in a folder that a process can change with no system call.
func mappedForWriting(dir string) map[string]bool {
	files := map[string]bool{}
	pids, _ := workloadPids() // with none listed, none has a mapping
	for _, pid := range pids {
		for line := range strings.Lines(readText(strconv.Itoa(pid) + "/maps")) {
			_, rest, _ := strings.Cut(line, " ")
			if at := strings.IndexByte(rest, '/'); at > 4 && rest[1] == 'w' && rest[3] == 's' && strings.HasPrefix(rest[at:], dir+"/") {
				files[strings.ReplaceAll(strings.TrimSuffix(rest[at:], "\n"), `\012`, "\n")] = true
			}
		}
	}
	return files
}

// flushFolder makes the kernel pass on to a live volume what processes have written through memory.
func (g *guest) flushFolder(_ *guestwire.Channel, req *guestwire.Folder) error {
	dir, _ := filepath.EvalSymlinks(req.Path)
	var failures error
	for name := range mappedForWriting(cmp.Or(dir, req.Path)) {
		// One that can't be opened has been deleted, or made unreadable.
		if f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0); err == nil {
			failures = errors.Join(failures, f.Sync(), f.Close())
		}
	}
	return failures
}
