package tiertest

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// RunBrief tries a little of everything in one sandbox, on a tiny image, for where even a boot is slow.
func RunBrief(t *testing.T, newTier NewTier) {
	testenv.Need(t, "busybox")
	fetch := testenv.Built(t, "fetch", "internal/testutil/tiertest/fetch", "CGO_ENABLED=0")
	if !testenv.Sealed(t) {
		return
	}
	tt := New(t, newTier)
	entries := []imagetest.Entry{program("bin/busybox", testenv.Read(t, "/usr/bin/busybox")), program("bin/fetch", testenv.Read(t, fetch))}
	for _, name := range strings.Fields("sh cat id uname wget sleep tr date") {
		entries = append(entries, imagetest.Symlink("bin/"+name, "busybox"))
	}
	tt.useImage(entries...)
	tt.online(`{allow: [`+api+`]}`, secretOnAPI)
	dir := t.TempDir()
	testenv.Write(t, dir+"/data", "mounted\n")
	tt.Mounts, tt.Limits.Memory = []tier.Mount{{Host: dir, Guest: "/in"}}, 64<<20
	b := tt.Start()
	t.Log(tt.Offer().Detail)

	b.Sh(`id -u; cat /in/data; exit 3`).Ends(sandbox.Exited, 3).prints("1000\nmounted\n")
	b.Sh(`echo >/in/data`).Fails("Read-only")
	b.Run(sandbox.Command{Args: []string{"tr", "a-z", "A-Z"}, Stdin: strings.NewReader("piped")}).Prints("PIPED")
	if o := b.Sh(`uname -r`).Ends(sandbox.Exited, 0); o.Stdout == testenv.Read(t, "/proc/sys/kernel/osrelease") {
		t.Errorf("the kernel is the host's, %s", o.Stdout)
	}
	sent, _ := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 1<<20))
	var back bytes.Buffer
	tt.check(b.WriteFile(t.Context(), "f", bytes.NewReader(sent), 0o644))
	if tt.check(b.ReadFile(t.Context(), "f", &back)); !bytes.Equal(sent, back.Bytes()) {
		t.Error("the file came back changed")
	}
	b.Sh(`fetch https://api.test/a`).Prints("HTTP/2.0 GET /a 0\n")
	b.Sh(`fetch https://evil.test/a`).Denies("evil.test:0", "no rule")
	tt.arrived("GET /a")
	b.Sh(`(until [ -e go ]; do sleep 1; done; fetch https://api.test/b >said; echo >done) >/dev/null 2>&1 &`).Prints("")
	clone := tt.startFrom(b.save(true))
	clone.Sh(`echo >go; until [ -e done ]; do sleep 1; done; cat said /in/data`).Prints("HTTP/2.0 GET /b 0\nmounted\n")
	clone.clockIsRight()
	tt.check(clone.Close())
	b.Sh(`cat go`).Fails("No such file")
	b.Run(sandbox.Command{Args: []string{"sleep", "300"}, Timeout: 1e9}).Ends(sandbox.Timeout, 124)
	b.IsLostTo(`echo c >/proc/sysrq-trigger`, "the guest's kernel panicked: sysrq triggered crash")
}

// IsLostTo requires that a script of root's ends the sandbox, for this reason.
func (b *Box) IsLostTo(script, why string) {
	b.t.Helper()
	c := shell(script)
	c.User = "root"
	p, err := b.Start(b.t.Context(), c)
	if err == nil {
		var r sandbox.Result
		if r, err = p.Wait(); r.Reason != sandbox.Lost || !strings.Contains(r.Message, why) {
			b.t.Errorf("ended as %+v", r)
		}
	}
	b.t.refused(err, why)
}
