package microvm

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"github.com/berm-sandbox/berm/internal/host/snapshot"
)

// A VM's files in a snapshot. If there is no savedMemory, that is in savedState.
const (
	savedState  = snapshot.Memory + "/state"
	savedMemory = snapshot.Memory + "/ram"
	savedDisk   = snapshot.Memory + "/disk-"
)

var versions sync.Map // by the monitor's path and time of change

// Runtime implements [tier.Restorer]. A monitor reads its own snapshots across fixes, but not across releases.
func (t *Tier) Runtime() string {
	e, obstacle := t.choose()
	if obstacle != nil {
		return "no monitor"
	}
	version, _ := versions.LoadOrStore(e.identity(), sync.OnceValue(func() string {
		out, _ := exec.Command(e.path, "--version").Output() //nolint:noctx // it prints a line, and exits
		return regexp.MustCompile(`\d+\.\d+`).FindString(string(out))
	}))
	if e.emulated {
		return fmt.Sprintf("%s %s, emulating", e.monitor, version.(func() string)())
	}
	return fmt.Sprintf("%s %s on %s", e.monitor, version.(func() string)(), processor("model name"))
}

func (e engine) identity() string {
	var info syscall.Stat_t
	_ = syscall.Stat(e.path, &info) // if it has gone, using it says so
	return fmt.Sprint(e.path, info.Ino, info.Ctim)
}

// processor returns a line of /proc/cpuinfo, or "".
func processor(key string) string {
	f, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return ""
	}
	defer f.Close()
	for lines := bufio.NewScanner(f); lines.Scan(); {
		if name, value, _ := strings.Cut(lines.Text(), ": "); strings.TrimSpace(name) == key {
			return value
		}
	}
	return ""
}

// Save implements [tier.Saver].
func (v *vm) Save(ctx context.Context, w *snapshot.Writer) error {
	return v.monitor.save(ctx, v, w, func() (err error) {
		for i, disk := range v.own {
			if err == nil {
				err = w.Copy(fmt.Sprint(savedDisk, i), disk)
			}
		}
		return err
	})
}
