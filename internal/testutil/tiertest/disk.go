package tiertest

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

var diskCases = []testCase{
	{"a saved disk starts another sandbox", func(t *T) {
		t.Limits.Disk = 32 << 20
		dir := t.TempDir()
		testenv.Write(t.T, dir+"/lent", "mounted")
		t.Mounts = []tier.Mount{{Host: dir, Guest: "/home/user/a mount"}}
		first := t.Start()
		first.Sh(`set -e; mkdir -p d/e locked; echo text >d/e/f; ln d/e/f hard; ln -s /nowhere soft; mkfifo fifo; mv d moved
			echo x >locked/f; chmod 0 locked/f; chmod 500 locked; echo >/tmp/t; echo >setuid; chmod 4750 setuid; echo >"$(printf 'odd\377\nname')"
			echo start >sparse; truncate -s 100M sparse; echo end >>sparse; truncate -s 101M sparse
			touch -h -d 2001-02-03 soft hard moved`).Prints("")
		const list = `find . /tmp/t -mindepth 1 -name 'a mount' -prune -o -printf '%p %M %U:%G %T@ %l\n' | sort; cat /tmp/t hard; stat -c %h hard
			stat -c %s sparse; head -c6 sparse; tail -c1048580 sparse | head -c4; ls -A /etc /usr/bin | cksum; ls -ln /usr/local/deep/er /usr/bin/env 2>&1 || true`
		if t.canChangeImage(first) {
			first.Run(asRoot(`set -e; rm /usr/bin/yes /etc/gitconfig; mkdir -p /usr/local/deep/er; echo >/usr/local/deep/er/f
				chown 12:34 /usr/local/deep/er/f; chmod 6755 /usr/local/deep/er/f; chmod 775 /usr/bin/env`)).Prints("")
		}
		want := first.Sh(list).Ends(sandbox.Exited, 0).Stdout
		saved, names := t.saveDisk(first)
		if len(saved) > 2<<20 || bytes.Contains(saved, []byte(netaddr.ResolvConf)) || slices.Contains(names, "lent") || slices.Contains(names, "ls") {
			t.Errorf("it has holes, or what the sandbox was given: %d bytes, of %.1000q", len(saved), names)
		}

		t.start.Disk = filepath.Join(t.TempDir(), "disk")
		testenv.Write(t.T, t.start.Disk, string(saved))
		second := t.Start()
		if got := second.Sh(list).Ends(sandbox.Exited, 0).Stdout; got != want {
			t.Errorf("the second sandbox has\n%s\nand the first had\n%s", got, want)
		}
		second.Sh(`cat 'a mount/lent'; echo more >>hard; cat moved/e/f; echo >later; rm soft`).Prints("mountedtext\nmore\n")
		if _, names = t.saveDisk(second); !slices.Contains(names, "later") || !slices.Contains(names, "setuid") || slices.Contains(names, "soft") {
			t.Errorf("the second saved %s", strings.Join(names, " "))
		}
	}},
}

func asRoot(script string) sandbox.Command {
	c := shell(script)
	c.User = "root"
	return c
}

// canChangeImage is false with one uid, and where the host's /usr has owners that the sandbox lacks.
func (t *T) canChangeImage(b *Box) bool {
	return !oneUser() && b.Run(asRoot(`test -w /usr/bin`)).ExitCode == 0
}

// saveDisk also returns the names of what had changed.
func (t *T) saveDisk(b *Box) (saved []byte, names []string) {
	var buf bytes.Buffer
	t.check(b.SaveDisk(t.Context(), &buf))
	t.check(guestwire.ReadDisk(bytes.NewReader(buf.Bytes()), func(item *guestwire.Item) error {
		if item.Kind != guestwire.ItemKept && item.Kind != guestwire.ItemExtent {
			names = append(names, item.Name)
		}
		return nil
	}))
	return buf.Bytes(), names
}
