package agent

import (
	"os"
	"slices"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestTheGuestIsNeverAmongTheWorkload(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"0", "1", "10", "2", "self"} {
		testenv.Write(t, dir+"/"+name+"/status", "")
	}
	folder, err := os.Open(dir)
	testenv.Check(t, err)
	defer folder.Close()
	proc = int(folder.Fd())
	if pids, err := workloadPids(); err != nil || !slices.Equal(pids, []int{2, 10}) {
		t.Errorf("got %v, %v", pids, err)
	}
}
