package berm_test

import (
	"testing"

	"github.com/berm-sandbox/berm"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestPausesAndForksWorkHereAndOnAServer_ci(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	server := testenv.Serve(t, t.TempDir(), "--tier", "gvisor", "--pool", "0")
	for _, o := range []berm.Options{{Tier: "gvisor"}, {Server: server.URL, APIKey: server.Key}} {
		prints := func(s *berm.Sandbox, script, want string) {
			t.Helper()
			r, err := s.Run(t.Context(), berm.Command{Args: []string{"sh", "-c", script}})
			if testenv.Check(t, err); string(r.Stdout) != want {
				t.Errorf("%s printed %q, want %q", script, r.Stdout, want)
			}
		}
		const look = `cat f; cat /proc/[0-9]*/comm | grep -c sleep`
		s, err := berm.Start(t.Context(), o)
		testenv.Check(t, err)
		prints(s, `echo kept >f; sleep 300 >/dev/null 2>&1 & until grep -q sleep /proc/$!/comm; do :; done`, "")
		testenv.Check(t, s.Pause(t.Context()))
		testenv.Check(t, s.Resume(t.Context()))
		whole, err := s.Fork(t.Context())
		testenv.Check(t, err)
		files, err := s.ForkDisk(t.Context())
		testenv.Check(t, err)
		prints(s, look, "kept\n1\n")
		testenv.Check(t, s.Close())
		prints(whole, look, "kept\n1\n")
		prints(files, look, "kept\n0\n")
		testenv.Check(t, whole.Close())
		testenv.Check(t, files.Close())
	}
}
