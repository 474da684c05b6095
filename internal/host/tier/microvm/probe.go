package microvm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// probeLimit allows for a KVM that is nested in an emulator. A real one takes under a second.
const probeLimit = 40 * time.Second

const boots = "boots"

// failureLasts is short, as the host may only have been busy.
const failureLasts = time.Hour

// probeCachePath is the link whose target says whether an engine boots. It holds until the host restarts, or the engine changes.
func (t *Tier) probeCachePath(e engine) string {
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	key := fnv.New64a()
	fmt.Fprintln(key, string(bootID), e.identity(), e.kernel.Dir)
	return filepath.Join(t.home, "cache", fmt.Sprintf("kvm-%x", key.Sum64()))
}

// cachedProbe returns why an engine doesn't boot, if that is known.
func (t *Tier) cachedProbe(e engine) (failure string, known bool) {
	if e.emulated {
		return "", true
	}
	said, err := os.Readlink(t.probeCachePath(e))
	if info, statErr := os.Lstat(t.probeCachePath(e)); statErr == nil && said != boots && time.Since(info.ModTime()) > failureLasts {
		return "", os.Remove(t.probeCachePath(e)) != nil
	}
	return strings.TrimPrefix(said, boots), err == nil
}

// Probe implements [tier.Prober]. Some hosts have a KVM that opens, and makes CPUs, and never boots a kernel.
func (t *Tier) Probe(ctx context.Context) {
	chosen, obstacle := t.choose()
	if obstacle != nil {
		return
	} else if _, known := t.cachedProbe(chosen); known {
		return
	}
	engines, _ := t.engines()
	var all sync.WaitGroup
	defer all.Wait()
	for _, e := range engines {
		all.Go(func() {
			verdict := boots
			if tried, err := t.try(ctx, e); ctx.Err() != nil || !tried { // Boot then says what is wrong
				return
			} else if err != nil {
				line, _, _ := strings.Cut(err.Error(), "\n")
				verdict = fmt.Sprintf("%.500s", line)
			}
			// Without the note, the next sandbox tries again.
			_, _ = os.MkdirAll(filepath.Dir(t.probeCachePath(e)), 0o700), os.Symlink(verdict, t.probeCachePath(e))
		})
	}
}

// ClearProbeCache has the next sandbox try KVM again.
func (t *Tier) ClearProbeCache() error {
	dir := filepath.Join(t.home, "cache")
	entries, _ := os.ReadDir(dir) // there may be none
	var err error
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), "kvm-") {
			err = errors.Join(err, os.Remove(filepath.Join(dir, e.Name())))
		}
	}
	return err
}

// try reports whether it got as far as starting the monitor.
func (t *Tier) try(ctx context.Context, e engine) (bool, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, probeLimit, fmt.Errorf("the guest did not start in %s", policy.Duration(probeLimit)))
	defer cancel()
	l := policy.Default().Limits
	l.Memory = 16 * policy.MiB
	vm, err := t.start(ctx, e, tier.Spec{Image: image.Empty(), Limits: l})
	if err != nil {
		return false, err
	}
	stop := context.AfterFunc(ctx, func() { vm.Stream().Close() })
	conn, err := guestwire.Dial(vm.Stream())
	if err == nil {
		err = conn.Call(guestwire.OpClaim, &guestwire.Claim{Memory: int64(l.Memory), Time: time.Now().UnixNano(), Entropy: rand.Text()})
	}
	if !stop() {
		err = context.Cause(ctx)
	} else if err != nil {
		err = errors.Join(vm.Explain(), err)
	}
	return true, errors.Join(err, vm.Destroy())
}
