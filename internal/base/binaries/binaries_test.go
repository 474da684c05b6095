package binaries

import (
	"errors"
	"os"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestAnInstalledCompanionIsFoundByBermsLink(t *testing.T) {
	bin, libexec := t.TempDir(), t.TempDir()
	t.Setenv("PATH", bin)
	t.Setenv(Guest.Variable(), "")
	testenv.Check(t, errors.Join(os.WriteFile(libexec+"/berm", nil, 0o755), os.WriteFile(libexec+"/berm-guest", nil, 0o755)))
	if found, err := Guest.Find(); err == nil {
		t.Errorf("%s was found, with no link", found)
	}
	// One that strayed onto PATH may be of another version.
	testenv.Check(t, errors.Join(os.Symlink(libexec+"/berm", bin+"/berm"), os.WriteFile(bin+"/berm-guest", nil, 0o755)))
	if found, err := Guest.Find(); found != libexec+"/berm-guest" {
		t.Errorf("got %q, %v", found, err)
	}
}
