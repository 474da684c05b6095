//go:build !kvm

package microvm_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/microvm"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
	"github.com/berm-sandbox/berm/internal/testutil/tiertest"
)

func TestMain(m *testing.M) {
	_ = os.Setenv(microvm.AccelVariable, "tcg")
	testenv.Main(m)
}

// storeVariable names the image store that all the tests share.
const storeVariable = "BERM_TEST_STORE"

var sharing sync.Mutex

// emulated returns the tier on QEMU's emulator, with base. The first call stores that.
func emulated(t *testing.T) tiertest.NewTier {
	testenv.Need(t, "qemu-system-x86_64")
	sharing.Lock()
	defer sharing.Unlock()
	if os.Getenv(storeVariable) == "" {
		home := os.Getenv("BERM_HOME")                                             // which goes when the tests end
		testenv.Check(t, os.Setenv(imagetest.KernelVariable, imagetest.Kernel(t))) //nolint:usetesting // it is for all the tests
		_, err := image.Do(t.Context(), image.Request{Verb: image.Import, Home: home, Name: image.BaseName, Path: imagetest.Base(t)}, nil, nil)
		testenv.Check(t, err)
		testenv.Check(t, os.Setenv(storeVariable, home+"/images")) //nolint:usetesting // likewise
	}
	return func(home string) tier.Tier {
		_, _ = os.Symlink(os.Getenv(imagetest.KernelVariable), home+"/vm"), os.Symlink(os.Getenv(storeVariable), home+"/images") // a home may be used twice
		return microvm.New(home)
	}
}

// An emulated VM keeps one core busy, so the next three run side by side, each in a process of its own.

func TestNetwork_slow(t *testing.T) { tiertest.RunNetwork(t, emulated(t)) }

func TestTier_slow(t *testing.T) { apart(t, tiertest.Run) }

func TestModules_slow(t *testing.T) { apart(t, tiertest.RunModules) }

func apart(t *testing.T, run func(*testing.T, tiertest.NewTier)) {
	newTier := emulated(t)
	testenv.Parallel(t)
	if testenv.Alone(t) {
		run(t, newTier)
	}
}

func TestUnprivileged_ci(t *testing.T) {
	testenv.Need(t, "qemu-system-x86_64")
	t.Parallel()
	dir := t.TempDir()
	testenv.Check(t, exec.CommandContext(t.Context(), "sh", "-ec", `cp -r "$0" "$1/vm"; chmod -R a+rX "$2"`,
		imagetest.Kernel(t), dir, filepath.Dir(dir)).Run())
	testenv.RerunUnprivileged(t, "^TestOnAnImageOfItsOwn_ci$", imagetest.KernelVariable+"="+dir+"/vm")
}

func TestOnAnImageOfItsOwn_ci(t *testing.T) {
	testenv.Need(t, "qemu-system-x86_64")
	kernel := imagetest.Kernel(t)
	tiertest.RunImageCase(t, func(home string) tier.Tier {
		testenv.Check(t, os.Symlink(kernel, home+"/vm"))
		return microvm.New(home)
	})
}
