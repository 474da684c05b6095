package tiertest

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing/iotest"
	"time"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

var commandCases = []testCase{
	{"output around the cap", func(t *T) {
		const limit = 300_000
		t.Limits.Output = limit
		b := t.Start()
		for _, size := range []int{limit - 1, limit} {
			if o := b.Sh(`head -c $1 /dev/zero`, fmt.Sprint(size)).Prints(strings.Repeat("\x00", size)).Hits(); o.Truncated {
				t.Errorf("%d bytes were flagged as cut", size)
			}
		}
		for _, script := range []string{`head -c 300001 /dev/zero`, `yes`, `yes >&2 & yes`} {
			o := b.Sh(script).Ends(sandbox.Output, 137).Hits("output")
			if n := len(o.Stdout + o.Stderr); n != limit || !o.Truncated {
				t.Errorf("%s gave %d bytes, with truncated %v", script, n, o.Truncated)
			}
		}
	}},
	{"the same bytes", func(t *T) {
		b := t.Start()
		b.Sh(`printf 'a\n\nb\r\nc'`).Prints("a\n\nb\r\nc")
		text := strings.Repeat("€", 10_000) + "\xff"
		b.Run(sandbox.Command{Args: []string{"printf", "%s", text}}).Prints(text)
		b.Run(sandbox.Command{Args: []string{"printenv", "V"}, Env: []string{"V=first", "V=" + text}}).Prints(text + "\n")
		large := strings.Repeat(text, 300)
		b.Run(sandbox.Command{Args: []string{"cat"}, Stdin: strings.NewReader(large)}).Prints(large)
		if o := b.Sh(`echo out >/dev/stdout; echo err >/dev/stderr`).Prints("out\n"); o.Stderr != "err\n" {
			t.Errorf("stderr is %q", o.Stderr)
		}
	}},
	{"exit statuses", func(t *T) {
		b := t.Start()
		b.Sh(`exit 42`).Ends(sandbox.Exited, 42)
		b.Sh(`kill -SEGV $$`).Ends(sandbox.Signal, 139).Fails("SIGSEGV")
		b.Sh(`kill -KILL $$`).Ends(sandbox.Signal, 137).Hits()
		b.Sh(`echo true >plain; echo true >bare; printf '#!/bin/sh\r\n' >dos; chmod +x bare dos; ls`).Prints("bare\ndos\nplain\n")
		for _, c := range []struct {
			program string
			code    int
			why     string
		}{
			{"no-such-program", 127, "not found"}, {"./dos", 127, "Windows line ends"},
			{"./plain", 126, "chmod +x"}, {"./bare", 126, "#!"}, {"/tmp", 126, "folder"},
		} {
			b.Run(sandbox.Command{Args: []string{c.program}}).Ends(sandbox.Exited, c.code).Fails(c.why)
		}
		_, err := b.Start(t.Context(), sandbox.Command{Args: []string{"true"}, User: "alice"})
		t.refused(err, `no account "alice"`)
		_, err = b.Start(t.Context(), sandbox.Command{Args: []string{"true"}, Dir: "missing"})
		t.refused(err, "/home/user/missing")
		b.Run(sandbox.Command{Args: []string{"pwd"}, Dir: "/tmp"}).Prints("/tmp\n")
	}},
	{"a background process doesn't hold the command", func(t *T) {
		b := t.Start()
		b.Sh(`sleep 300 & echo hi`).Prints("hi\n")
		// It lives on, and may write with nobody reading.
		b.Sh(`mkfifo go done; (read x <go; head -c 3000000 /dev/zero && echo survived >done) &`).Prints("")
		b.Sh(`echo >go; cat done`).Prints("survived\n")
		b.Sh(sleepers).Prints("1\n")
		b.Run(sandbox.Command{Args: []string{"sh", "-c", "setsid sleep 300 & echo hi"}, NoLeftovers: true}).Prints("hi\n")
		b.Sh(sleepers).Prints("1\n")
	}},
	{"a timeout leaves no process, and the sandbox goes on", func(t *T) {
		b := t.Start()
		timeOut := func(script, left string) {
			c := shell(script)
			c.Timeout = 2 * time.Second
			b.Run(c).Ends(sandbox.Timeout, 124).Hits("timeout")
			b.Sh(sleepers).Prints(left)
			b.Sh(`echo ok`).Prints("ok\n")
		}
		const escapes = `trap '' TERM HUP; sleep 300 & setsid sleep 300 & (setsid env -i sleep 300 &); wait`
		timeOut(escapes, "0\n")
		// Another command's processes are not its business.
		b.Sh(`setsid sleep 300 &`).Prints("")
		timeOut(escapes, "1\n")
	}},
	{"the lifetime ends the sandbox", func(t *T) {
		t.Limits.Lifetime, t.Limits.Timeout = 2e9, 2e9
		b := t.Start()
		time.Sleep(500 * time.Millisecond)
		b.Sh(`sleep 300`).Ends(sandbox.Timeout, 124).Hits("lifetime")
		_, err := b.Start(t.Context(), shell(`true`))
		t.refused(err, "lifetime")
	}},
	{"a cut stream is an error", func(t *T) {
		j := t.Start().begin(shell(`echo started; sleep 300`))
		j.await("started\n")
		t.tier.last.Stream().Close()
		if r, err := j.Wait(); !errors.Is(err, guestwire.ErrLost) || r.Reason != sandbox.Lost || r.ExitCode != 125 {
			t.Errorf("got %+v, %v", r, err)
		}
	}},
	{"commands run side by side", func(t *T) {
		b := t.Start()
		stuck := b.begin(shell(`yes`)) // nobody reads it
		var jobs []*job
		for range 8 {
			jobs = append(jobs, b.begin(shell(`read n; echo "got $n"; exit $n`)))
		}
		for i := len(jobs) - 1; i >= 0; i-- {
			jobs[i].say(fmt.Sprintln(i))
			jobs[i].await(fmt.Sprintln("got", i))
			jobs[i].finish().Ends(sandbox.Exited, i)
		}
		stuck.Kill()
		if r, err := stuck.Wait(); err != nil || r.ExitCode != 137 {
			t.Errorf("got %+v, %v", r, err)
		}
	}},
	{"signals, even behind stdin that isn't read", func(t *T) {
		j := t.Start().begin(shell(`trap 'echo caught; exit 7' USR1; echo ready; while :; do sleep 0.1; done`))
		j.await("ready\n")
		go j.stdin.Write(make([]byte, 8<<20)) //nolint:errcheck // it is meant to get stuck
		t.check(j.Signal(syscall.SIGUSR1))
		j.await("caught\n")
		j.finish().Ends(sandbox.Exited, 7)
	}},
	{"a reader that goes away", func(t *T) {
		t.Limits.Output = 1 << 30
		j := t.Start().begin(sandbox.Command{Args: []string{"yes"}})
		j.await("y\n")
		j.stdout.Close()
		j.finish().Ends(sandbox.Signal, 141)
	}},
	{"stdin that fails is not an end of file", func(t *T) {
		broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(syscall.EIO))
		p, err := t.Start().Start(t.Context(), sandbox.Command{Args: []string{"cat"}, Stdin: broken})
		t.check(err)
		r, err := p.Wait()
		if t.refused(err, "reading stdin"); r.ExitCode == 0 {
			t.Error("the command succeeded")
		}
	}},
	{"terminals", func(t *T) {
		b := t.Start()
		b.Sh(`test -t 0 || test -t 1 || (: </dev/tty) 2>/dev/null || echo none`).Prints("none\n")
		b.Python(`import os; ours, theirs = os.openpty(); os.write(theirs, b"own"); print(os.read(ours, 3))`).Prints("b'own'\n")
		c := shell(`stty -echo size </dev/tty; read x; stty size; trap 'echo interrupted; exit 3' INT; echo ready; while :; do sleep 0.1; done`)
		c.TTY, c.Rows, c.Cols = true, 30, 100
		j := b.begin(c)
		j.await("30 100\r\n")
		t.check(j.Resize(40, 120))
		j.say("\n")
		j.await("40 120\r\nready\r\n")
		j.say("\x03")
		j.await("interrupted\r\n")
		j.finish().Ends(sandbox.Exited, 3)

		b.Run(sandbox.Command{Args: []string{"wc", "-c"}, TTY: true, Stdin: strings.NewReader("abc")}).Prints("abc3\r\n")
		b.Run(sandbox.Command{Args: []string{"head", "-c", "200000", "/dev/zero"}, TTY: true}).Prints(strings.Repeat("\x00", 200_000))
	}},
	{"everyday tools work with no set-up", func(t *T) {
		testenv.Need(t.T, "git", "awk", "cc")
		b := t.Start()
		b.Sh(`ls -A; pwd; id -un`).Prints("/home/user\nuser\n")
		b.Sh(`echo a >a; git init -q 2>/dev/null && git add -A && git commit -qm first && git ls-files`).Prints("a\n")
		b.Sh(`dirname "$(mktemp)"; echo 1 2 | awk '{print $2}'`).Prints("/tmp\n2\n")
		b.Sh(`cd /tmp; echo 'int main(){return 5;}' >a.c; cc a.c && ./a.out`).Ends(sandbox.Exited, 5)
		b.Python(`
import getpass, multiprocessing, socket
with multiprocessing.Manager() as m, multiprocessing.Pool(2) as pool:
    print(m.list([1])[0], pool.map(abs, [-2]), getpass.getuser(), socket.gethostbyname(socket.gethostname()))`).
			Prints("1 [2] user 127.0.0.1\n")
		b.Sh(`ls -A`).Prints(".git\na\n")
	}},
}
