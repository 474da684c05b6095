package launcher

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/launcher/cgroup"
	"github.com/berm-sandbox/berm/internal/host/tier"
)

// An Instance is a jail that has been started. It implements [tier.Instance].
type Instance struct {
	lock    *numberLock
	group   *cgroup.Group // nil with no cgroup
	pid     int
	runsc   bool
	monitor bool
	guest   *os.File // under runsc, the program that runs there
	cpus    float64
	stream  io.ReadWriteCloser
	stderr  int // the guest's
	disk    int // a loop disk's root, or -1
	// tapSocket is where the jail sends the tap, or -1.
	tapSocket int
	// overlaySocket is where it sends the overlays, or -1.
	overlaySocket int

	mu        sync.Mutex
	tap       *os.File
	overlays  []int
	usage     tier.Usage
	destroyed bool
	stopped   []int // by Freeze

	once sync.Once
	err  error // of Destroy
}

// Stream implements [tier.Instance].
func (in *Instance) Stream() io.ReadWriteCloser { return in.stream }

// Usage implements [tier.Instance].
func (in *Instance) Usage() tier.Usage {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.measure()
	return in.usage
}

func (in *Instance) measure() {
	if in.group == nil || in.destroyed {
		return
	}
	// systemd removes a scope as soon as it is empty, and its counters with it.
	now, u := in.group.Usage(), &in.usage
	u.CPU, u.PeakMemory = max(u.CPU, now.CPU), max(u.PeakMemory, now.PeakMemory)
	u.OOMKills, u.RefusedForks = max(u.OOMKills, now.OOMKills), max(u.RefusedForks, now.RefusedForks)
}

// Explain implements [tier.Instance].
func (in *Instance) Explain() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.destroyed {
		return nil
	}
	buf := make([]byte, 4096)
	n, _ := unix.Read(in.stderr, buf)
	// runsc warns of the barrier that it is refused, and can't tell that it was killed. QEMU warns of much.
	lines := slices.DeleteFunc(strings.Split(string(buf[:max(n, 0)]), "\n"), func(line string) bool {
		return line == "" || strings.Contains(line, ": warning: ") || strings.Contains(line, "membarrier") || strings.HasPrefix(line, "running container: waiting")
	})
	if len(lines) == 0 {
		return nil
	}
	said := lines[0]
	err := errors.New(termsafe.Line(said))
	if slices.ContainsFunc(refusals, func(errno unix.Errno) bool { return strings.HasSuffix(said, errno.Error()) }) {
		return withRemedy(err)
	}
	return err
}

// Destroy implements [tier.Instance].
func (in *Instance) Destroy() error {
	in.once.Do(func() {
		in.mu.Lock()
		in.measure()
		in.destroyed = true
		in.mu.Unlock()

		if in.pid != 0 {
			discardLoopDisk(in.disk)
			killGuest(in.pid)
		}
		if in.stream != nil {
			in.stream.Close()
		}
		unix.Close(in.stderr)
		unix.Close(in.disk)
		for _, fd := range append(in.overlays, in.tapSocket, in.overlaySocket) {
			unix.Close(fd)
		}
		in.tap.Close()
		in.guest.Close()
		if in.group != nil {
			for _, dir := range in.group.Dirs() {
				in.err = errors.Join(in.err, cgroup.Remove(dir))
			}
		}
		if in.lock != nil {
			in.lock.release(in.err == nil)
		}
	})
	return in.err
}
