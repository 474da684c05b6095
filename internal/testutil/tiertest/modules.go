package tiertest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// RunModules runs the cases that apply to a WebAssembly program, which has no shell
// and no processes. They share a state folder, so that it is compiled once.
func RunModules(t *testing.T, newTier NewTier) {
	home, file := t.TempDir(), Tool(t)
	for _, c := range moduleCases {
		t.Run(c.name, func(t *testing.T) {
			tt := newIn(t, newTier, home)
			tt.Module = &sandbox.Module{Name: "tool.wasm", File: file}
			c.run(tt)
		})
	}
}

// Tool returns the path of the command in the folder wasitool, built for WASI.
func Tool(t *testing.T) string {
	return testenv.Built(t, "wasitool.wasm", "internal/testutil/tiertest/wasitool", "GOOS=wasip1", "GOARCH=wasm")
}

func tool(args ...string) sandbox.Command {
	return sandbox.Command{Args: append([]string{"tool.wasm"}, args...)}
}

// Tool runs the module that [Tool] gives, with the words of a line as its arguments.
func (b *Box) Tool(line string) Outcome {
	b.t.Helper()
	return b.Run(tool(strings.Fields(line)...))
}

var moduleCases = []testCase{
	{"output around the cap", func(t *T) {
		t.Limits.Output = 300_000
		b := t.Start()
		b.Tool("zeros 299999").Prints(strings.Repeat("\x00", 299_999)).Hits()
		b.Tool("zeros 300000").Prints(strings.Repeat("\x00", 300_000)).Hits()
		if o := b.Tool("zeros 300001").Ends(sandbox.Output, 137).Hits("output"); len(o.Stdout) != 300_000 || !o.Truncated {
			t.Errorf("got %d bytes, with truncated %v", len(o.Stdout), o.Truncated)
		}
	}},
	{"the same bytes", func(t *T) {
		b := t.Start()
		text := "a\n\nb\r\nc" + strings.Repeat("€", 10_000) + "\xff"
		if o := b.Run(tool("print", text, "print", "", "warn", "err")).Prints(text); o.Stderr != "err" {
			t.Errorf("stderr is %q", o.Stderr)
		}
		c := tool("env", "V", "stdin")
		c.Env, c.Stdin = []string{"V=" + text}, strings.NewReader(strings.Repeat(text, 100))
		b.Run(c).Prints(strings.Repeat(text, 101))
	}},
	{"exit statuses", func(t *T) {
		b := t.Start()
		b.Tool("exit 42").Ends(sandbox.Exited, 42)
		b.Tool("trap").Ends(sandbox.Exited, 134).Fails("tool.wasm stopped: wasm error: out of bounds memory access")
		b.Run(sandbox.Command{Args: []string{"missing.wasm"}}).Ends(sandbox.Exited, 127).Fails("not found")
	}},
	{"a timeout, a signal and a terminal", func(t *T) {
		b := t.Start()
		b.Tool("exit 0") // the first command is charged with the boot
		c := tool("spin")
		c.Timeout = time.Second
		if u := b.Run(c).Ends(sandbox.Timeout, 124).Hits("timeout").Usage; u.CPUMS == 0 || u.CPUMS > u.WallMS+300 {
			t.Errorf("used %d ms of one CPU in %d ms", u.CPUMS, u.WallMS)
		}
		j := b.begin(tool("print", "ready", "spin"))
		j.await("ready")
		b.Tool("print beside").Prints("beside")
		t.check(j.Signal(syscall.SIGTERM))
		j.finish().Ends(sandbox.Signal, 143)

		c = tool("print", "ready\n", "sleep", "300000")
		c.TTY = true
		j = b.begin(c)
		j.await("ready\r\n")
		j.say("\x03")
		j.finish().Ends(sandbox.Signal, 130)
	}},
	{"a cut stream is an error", func(t *T) {
		j := t.Start().begin(tool("print", "started", "sleep", "300000"))
		j.await("started")
		t.tier.last.Stream().Close()
		if r, err := j.Wait(); !errors.Is(err, guestwire.ErrLost) || r.Reason != sandbox.Lost || r.ExitCode != 125 {
			t.Errorf("got %+v, %v", r, err)
		}
	}},
	{"files go in and come out", func(t *T) {
		b := t.Start()
		b.Tool("ls .").Prints("\n")
		for _, size := range []int64{0, 19_000, 8 << 20} {
			data, _ := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{1}), size))
			t.check(b.WriteFile(t.Context(), "up/load", bytes.NewReader(data), 0o644))
			b.Tool("hash up/load hash /home/user/up/load").Prints(fmt.Sprintf("%x%[1]x", sha256.Sum256(data)))
		}
		b.Tool("mkdir out/sub write out/sub/a made link sub/a out/inside link ../../../etc/passwd out/outside write /tmp/t t read /tmp/t").Prints("t")
		dest := t.TempDir()
		skipped, err := b.CopyOut(t.Context(), "out", dest)
		if t.check(err); len(skipped) != 1 || testenv.Read(t.T, dest+"/inside") != "made" {
			t.Errorf("skipped %q", skipped)
		}
	}},
	{"the memory limit", func(t *T) {
		t.Limits.Memory = 128 << 20
		b := t.Start()
		b.Tool("allocate 40 print fits").Prints("fits").Hits()
		b.Tool("allocate 192 print fits").Ends(sandbox.Memory, 137).Hits("memory").Fails("killed at the 128 MiB memory limit")
		b.Tool("print ok").Prints("ok")
	}},
	{"the disk limit", func(t *T) {
		t.Limits.Disk = 8 << 20
		b := t.Start()
		for _, name := range []string{"f", "/tmp/f", "/dev/shm/f"} {
			b.Tool("fill " + name + " 6000000").Prints("").Hits()
			b.Tool("fill "+name+" 12000000").Ends(sandbox.Exited, 1).Hits("disk")
			b.Tool("rm " + name).Prints("")
		}
		b.Tool("touch 500").Prints("").Hits()
		if !t.Offer().InodesByCap {
			b.Tool("touch 1500").Ends(sandbox.Exited, 1).Hits("disk")
		}
	}},
	{"no host file, variable, socket or process, and mounts are read-only", func(t *T) {
		dir := t.TempDir()
		testenv.Write(t.T, dir+"/canary", "canary")
		testenv.Write(t.T, dir+"/shared/data", "data")
		t.check(os.Chmod(dir+"/shared/data", 0o600))
		t.Setenv("CANARY", "canary")
		t.Chdir(dir + "/shared")
		listener, err := net.Listen("unix", "socket")
		t.check(err)
		defer listener.Close()
		t.Mounts = []tier.Mount{{Host: dir + "/shared", Guest: "/data"}}
		b := t.Start()
		b.Tool("read /data/data env CANARY").Prints("data")
		for _, line := range []string{"write /data/data changed", "read " + dir + "/canary", "read /data/../canary", "dial /data/socket", "exec /bin/sh"} {
			b.Tool(line).Ends(sandbox.Exited, 1)
		}
	}},
	{"the cache of compiled code can't be written", func(t *T) {
		b := t.Start()
		b.Tool("link ../../.berm-module cache ls cache").Prints("cache code memory module.wasm outline.wasm starts\n")
		for _, line := range []string{"write cache/outline.wasm x", "write cache/code x", "write cache/cache/new x", "rm cache/outline.wasm"} {
			b.Tool(line).Ends(sandbox.Exited, 1)
		}
	}},
}
