//go:build kvm

// These need a KVM that works, which the VM rig has.
package microvm_test

import (
	"os"
	"testing"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/microvm"
	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
	"github.com/berm-sandbox/berm/internal/testutil/tiertest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func onKVM(t *testing.T, monitor string, program binaries.Program) {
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

func TestQEMUOnKVM(t *testing.T) { onKVM(t, "qemu", binaries.QEMU) }

func TestFirecrackerOnKVM(t *testing.T) { onKVM(t, "firecracker", binaries.Firecracker) }
