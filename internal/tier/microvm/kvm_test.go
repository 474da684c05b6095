//go:build kvm

// These need a KVM that works, which the VM rig has.
package microvm_test

import (
	"os"
	"testing"

	"github.com/berm-sandbox/berm/internal/companion"
	"github.com/berm-sandbox/berm/internal/image/imagetest"
	"github.com/berm-sandbox/berm/internal/testenv"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/tier/microvm"
	"github.com/berm-sandbox/berm/internal/tier/tiertest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func onKVM(t *testing.T, monitor string, program companion.Program) {
	if _, err := program.Candidates(); err != nil {
		t.Skipf("%v: put it on PATH, or name it in %s", err, program.Variable())
	}
	t.Setenv(microvm.MonitorVariable, monitor)
	kernel := imagetest.Kernel(t)
	t.Setenv(imagetest.KernelVariable, kernel)
	tiertest.RunBrief(t, func(home string) tier.Tier {
		testenv.Check(t, os.Symlink(kernel, home+"/vm"))
		return microvm.New(home)
	})
}

func TestQEMUOnKVM(t *testing.T) { onKVM(t, "qemu", companion.QEMU) }

func TestFirecrackerOnKVM(t *testing.T) { onKVM(t, "firecracker", companion.Firecracker) }
