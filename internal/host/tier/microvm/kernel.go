package microvm

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// The console gets nothing but a panic, which ends the monitor. The rest saves time.
const arguments = "console=ttyS0 loglevel=1 panic=-1 oops=panic reboot=t rdinit=" + jailspec.VMInit + " GOMAXPROCS=1 " +
	"pci=off i8042.noaux i8042.nokbd i8042.nomux cryptomgr.notests no_timer_check tsc=reliable audit=0 " +
	"cgroup_disable=memory swiotlb=noforce rcupdate.rcu_expedited=1 nowatchdog"

func kernelArguments(emulated bool) string {
	if !emulated {
		return arguments
	}
	// The emulator doesn't speculate, translates a library anew at each address, and
	// is too uneven for its guest to time the clock.
	return arguments + " mitigations=off norandmaps" + hostClock()
}

var hostClock = sync.OnceValue(func() string {
	if n, err := strconv.ParseFloat(processor("bogomips"), 64); err == nil {
		return fmt.Sprintf(" tsc_early_khz=%.0f", n*500) // it is twice the counter's rate, in MHz
	}
	return ""
})

// addInitramfs makes one for this sandbox, so that its guest is always this berm's.
func (l *launch) addInitramfs(e engine, inside *jailspec.VM) error {
	guest, err := binaries.Guest.Find()
	if err != nil {
		return err
	}
	f, err := inMemory("initramfs", 0)
	if err != nil {
		return err
	}
	a := archive{f}
	l.initramfs, err = l.share(f, 0o444)
	for _, driver := range image.Drivers {
		unused := driver != e.driver() && (driver == image.SerialDriver || driver == image.VsockDriver) || driver == "virtio_net" && !l.linked
		for _, module := range e.kernel.Modules[driver] {
			if name := "/" + module; err == nil && !unused && !slices.Contains(inside.Modules, name) {
				inside.Modules, err = append(inside.Modules, name), a.copy(name, e.kernel.Dir+name)
			}
		}
	}
	spec := string(guestwire.Encode(inside))
	if err == nil {
		err = a.copy(jailspec.VMInit, guest)
	}
	if err == nil {
		err = a.add(jailspec.VMSpec, strings.NewReader(spec), int64(len(spec)))
	}
	if err == nil {
		err = a.add("/TRAILER!!!", strings.NewReader(""), 0)
	}
	if err != nil {
		return fmt.Errorf("making the initramfs: %w", err)
	}
	return nil
}

// An archive is in cpio's "newc" format, and holds only root's programs.
type archive struct{ *os.File }

func (a archive) copy(name, from string) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return a.add(name, f, info.Size())
}

func (a archive) add(name string, content io.Reader, size int64) error {
	header := []byte("070701")
	for _, n := range []int64{0, unix.S_IFREG | 0o700, 0, 0, 1, 0, size, 0, 0, 0, 0, int64(len(name)), 0} {
		header = fmt.Appendf(header, "%08x", n)
	}
	header = append(header, name[1:]+"\x00"...)
	_, err := a.Write(append(header, make([]byte, -len(header)&3)...))
	_, copyErr := io.CopyN(a.File, content, size)
	_, padErr := a.Write(make([]byte, -size&3))
	return cmp.Or(err, copyErr, padErr)
}

func inMemory(name string, size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), unix.Ftruncate(fd, size)
}
