package soak

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// crash kills the server, and requires its processes and its FUSE connections to end with it.
func (r *rig) crash() {
	r.left = map[string]bool{}
	pids := r.cgroups(r.left)
	connections := r.fuseConnections(pids)
	r.watched += len(connections)
	r.check(r.Process.Kill())
	_ = r.Wait()
	testenv.Eventually(r.T, "its processes to go", func() bool { return !slices.ContainsFunc(pids, alive) })
	for name, was := range connections {
		testenv.Eventually(r.T, "its FUSE connections to go", func() bool {
			now, err := os.Stat(name)
			return err != nil || !os.SameFile(was, now) // the kernel reuses the number
		})
	}
}

// alive counts a thread that is stuck in its exit, as one that waits for a FUSE server can be.
func alive(pid string) bool {
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*/status") // the pattern is good
	return slices.ContainsFunc(threads, func(name string) bool {
		status, err := os.ReadFile(name)
		return err == nil && !strings.Contains(string(status), "State:\tZ")
	})
}

// fuseConnections returns the kernel's folder for each volume that the processes have mounted.
func (r *rig) fuseConnections(pids []string) map[string]os.FileInfo {
	found, own := map[string]os.FileInfo{}, testenv.Read(r.T, "/proc/self/mountinfo")
	for _, pid := range pids {
		mounts, _ := os.ReadFile("/proc/" + pid + "/mountinfo") // it may have ended
		for line := range strings.Lines(string(mounts)) {
			device := strings.Fields(line)[2]
			if !strings.Contains(line, " - fuse") || strings.Contains(own, " "+device+" ") {
				continue
			}
			if r.fuse == "" {
				r.fuse = r.TempDir()
				r.mount("fusectl", r.fuse, 0, "")
			}
			name := filepath.Join(r.fuse, strings.TrimPrefix(device, "0:"))
			if info, err := os.Stat(name); err == nil {
				found[name] = info
			}
		}
	}
	return found
}

// nothingIsLeft requires a server that has just started to have one row and one snapshot for each sandbox that it lists, and nothing unfinished.
func (r *rig) nothingIsLeft(listed []api.Sandbox) {
	glob := func(pattern string) []string {
		names, _ := filepath.Glob(filepath.Join(r.home, pattern)) // the pattern is good
		return slices.DeleteFunc(names, func(name string) bool { return filepath.Base(filepath.Dir(name)) == "pool" })
	}
	if left := slices.Concat(glob("*/*/*.partial"), glob("forks/*"), glob("volumes/tmp-*"), glob("volumes/*/tmp-*")); len(left) > 0 {
		r.Errorf("%q are left", left)
	}
	db, err := tenant.Open(r.home)
	r.check(err)
	defer db.Close()
	rows, err := db.Sandboxes()
	r.check(err)
	if folders := glob("paused/*/*"); len(rows) != len(listed) || len(folders) != len(listed) {
		r.Errorf("%d sandboxes are listed, with %d rows and the snapshots %q", len(listed), len(rows), folders)
	}
	testenv.Eventually(r.T, "the last server's cgroups to go", func() bool { return remaining(r.left) == 0 })
}
