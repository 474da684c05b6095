// Package container is the tier made of Linux namespaces, cgroups and seccomp.
// This is its outer half; package jail is the inner one.
//
// It trusts the host's kernel, which the workload shares.
package container

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"

	"github.com/berm-sandbox/berm/internal/cgroup"
	"github.com/berm-sandbox/berm/internal/companion"
	"github.com/berm-sandbox/berm/internal/ids"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
)

const (
	// bytesPerInode sets the limit on files from the limit on bytes.
	bytesPerInode = 8 << 10
	minInodes     = 1024
	// inodeMemory is what the kernel keeps for a file in a tmpfs.
	inodeMemory = 1536
	// overhead is for the guest, the kernel's tables, and the watchdog's reaction time.
	overhead = 64 << 20
)

// Tier is the container tier.
type Tier struct {
	home string
}

// New returns the tier. home is berm's state folder.
func New(home string) *Tier { return &Tier{home} }

// findCgroups is asked once, as it may move the process.
var findCgroups = sync.OnceValues(cgroup.Find)

// Offer implements [tier.Tier].
func (t *Tier) Offer(l policy.Limits) plan.Offer {
	o := plan.Offer{Tier: plan.Container, DiskInMemory: !t.wantsLoopDisk(l.Disk), Inodes: inodes(l.Disk)}
	if _, err := companion.Guest.Candidates(); err != nil {
		o.Detail, o.Remedy = err.Error(), companion.Guest.Remedy()
		return o
	}
	cgroups, err := findCgroups()
	if err == nil {
		o.Detail = "namespaces, seccomp and " + cgroups.String()
		o.MemoryCap = outerCap(l, o.DiskInMemory)
	} else {
		o.Detail, o.Remedy = "namespaces and seccomp, with no cgroup", cgroupRemedy
		o.Weaker = []string{fmt.Sprintf("No cgroup (%v): a watchdog enforces the memory limit, and sees only what processes map.", err)}
	}
	if err != nil || !cgroups.CPU {
		// Without a quota, the cores that the workload may use are the whole limit.
		if l.CPUs != math.Trunc(l.CPUs) {
			o.Detail = fmt.Sprintf("a limit of %v CPUs needs a cgroup with the cpu controller, and berm has none", l.CPUs)
			o.Remedy = "Ask for a whole number of CPUs, or get a cgroup.\n" + cgroupRemedy
			return o
		}
	}
	o.Available = true
	return o
}

func inodes(disk policy.Size) int64 { return max(int64(disk)/bytesPerInode, minInodes) }

func outerCap(l policy.Limits, diskInMemory bool) policy.Size {
	limit := l.Memory + overhead + l.Memory/64 // page tables grow with the memory
	if diskInMemory {
		limit += l.Disk + policy.Size(inodes(l.Disk)*inodeMemory)
	}
	return (limit + 1<<20 - 1) &^ (1<<20 - 1)
}

// slotDir is shared by all of an account's berms, whatever their state folders:
// for root, a slot's number decides the sandbox's uids.
func (t *Tier) slotDir() string {
	if ids.Privileged() {
		return "/run/berm"
	}
	runtime := fmt.Sprint("/run/user/", os.Geteuid())
	if writable(runtime) {
		return runtime + "/berm"
	}
	return filepath.Join(t.home, "run")
}
