package tiertest

import (
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/server/volume"
	"github.com/berm-sandbox/berm/internal/server/volume/livefs"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

var volumeCases = []testCase{
	{"a volume has a command's changes when it returns, and keeps links", func(t *T) {
		store, err := volume.Open(t.home, volume.Quota{}, slog.New(slog.DiscardHandler))
		t.check(err)
		v, err := store.Create("a", "work")
		t.check(err)
		holds := func(name, want string) {
			t.Helper()
			f, err := v.Open(name)
			t.check(err)
			defer f.Close()
			if got, _ := io.ReadAll(f); string(got) != want {
				t.Errorf("the volume's %s holds %q, want %q", name, got, want)
			}
		}
		mount := func() (*Box, *volume.Lease) {
			lease, err := v.Lease()
			t.check(err)
			t.start.Volumes, t.start.NewMount = []sandbox.Volume{{Lease: lease, Path: "/mnt/a volume"}}, livefs.New
			return t.Start(), lease
		}
		const enter = `cd '/mnt/a volume'; `
		b, lease := mount()
		b.Sh(enter + `mkdir d; echo one >d/f; ln d/f twin; ln -s /etc/passwd out; echo old >same`).Prints("")
		holds("twin", "one\n")
		b.Sh(enter + `sleep 1.1`).Prints("") // so that the next save has files to keep
		b.Sh(enter + `echo two >>twin; mv d e; rm same; echo new >same`).Prints("")
		holds("e/f", "one\ntwo\n")
		_, err = b.Files("").Write(t.Context(), "/mnt/a volume/up", strings.NewReader("loaded"), nil)
		t.check(err)
		holds("up", "loaded")
		t.check(b.Close())
		lease.Release()

		next, _ := mount()
		next.Sh(enter + `echo $(ls) $(readlink out) $(stat -c '%h %U' twin) $(cat same)`).Prints("e out same twin up /etc/passwd 2 user new\n")
	}},
	{"a mount shows the host's changes, or the plan says that it is a copy", func(t *T) {
		dir := t.TempDir()
		t.check(os.Chmod(dir, 0o755))
		for _, name := range []string{"edited", "sub/replaced", "removed"} {
			testenv.Write(t.T, dir+"/"+name, "old\n")
		}
		t.Mounts = []tier.Mount{{Host: dir, Guest: "/in"}}
		b := t.Start()
		if t.Offer().Pod || t.Offer().Tier == plan.MicroVM {
			if notices := strings.Join(b.Plan().Notices(), "\n"); !strings.Contains(notices, "mount is a copy") {
				t.Errorf("the notices are %q", notices)
			}
			return
		}
		const look = `echo $(ls . sub) $(cat edited sub/replaced removed added 2>/dev/null)`
		j := b.begin(shell(`cd /in; ` + look + `; read -r _; ` + look + `; until [ -e later ]; do sleep 0.05; done; echo seen`))
		j.await("replaced old old old\n")
		testenv.Write(t.T, dir+"/edited", "longer than before\n")
		testenv.Write(t.T, dir+"/added", "added\n")
		testenv.Write(t.T, dir+"/draft", "new\n") // as an editor saves
		t.check(os.Rename(dir+"/draft", dir+"/sub/replaced"))
		t.check(os.Remove(dir + "/removed"))
		j.say("\n")
		j.await("sub: replaced")
		b.Sh(`cd /in; ` + look + `; test -e later || echo absent`).Prints(".: added edited sub sub: replaced longer than before new added\nabsent\n")
		testenv.Write(t.T, dir+"/later", "") // with nothing sent to the sandbox after it
		j.finish().Prints(" longer than before new added\nseen\n")
	}},
}
