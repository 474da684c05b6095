package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// hostNotice matches what an ordinary account may be told of its host.
var hostNotice = regexp.MustCompile(`berm: No .*\n`)

func TestProcessOutputOnlyDrawsOnATerminal(t *testing.T) {
	t.Parallel()
	const script = `printf '\033]52;c;Y2FuYXJ5\a\302\2352;title\302\234\033[32mgreen\033[?25l'`
	if out, err := berm(t, "run", "sh", "-c", script).Output(); err != nil || string(out) != "\x1b]52;c;Y2FuYXJ5\a\u009d2;title\u009c\x1b[32mgreen\x1b[?25l" {
		t.Errorf("a pipe got %q, %v", out, err)
	}
	const replaced = "\u00ef\u00bf\u00bd" // U+FFFD, as expect gives each byte as a character
	for _, flag := range []string{"--tty=false", "--tty"} {
		screen := newTerminal(t)
		testenv.Check(t, screen.start("run", flag, "sh", "-c", script).Wait())
		if got := hostNotice.ReplaceAllString(screen.expect("\x1b[?25h"), ""); got != replaced+"2;title"+replaced+"\x1b[32mgreen\x1b[?25l\x1b[0m" {
			t.Errorf("with %s, a terminal got %q", flag, got)
		}
	}

	screen := newTerminal(t)
	testenv.Check(t, screen.start("run", "--json", "sh", "-c", script).Wait())
	if got := screen.expect("}\r\n"); strings.ContainsAny(got, "\x1b\u009d") || !strings.Contains(got, `\u009d2;title`) {
		t.Errorf("with --json, a terminal got %q", got)
	}

	// Each stream has a terminal, as with 2>/dev/tty, and half of a sequence.
	out, errs := newTerminal(t), newTerminal(t)
	cmd := berm(t, "run", "sh", "-c", `printf 'out\n\033'; printf ']52;c;AA\a\033]0;title\aerr\n' >&2; printf '[0m\n'`)
	cmd.Stdout, cmd.Stderr = out.slave, errs.slave
	testenv.Check(t, cmd.Run())
	if got := out.expect("\n") + out.expect("\n") + hostNotice.ReplaceAllString(errs.expect("err\r\n"), ""); got != "out\r\x1b[0m\r]52;c;AA\a" {
		t.Errorf("two terminals got %q", got)
	}
}

// tmux is a real terminal, whose screen, modes and clipboard can be read.
func TestAFullScreenProgramWorksInARealTerminal(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "tmux", "less")
	socket := t.TempDir() + "/tmux"
	tmux := func(args ...string) string {
		out, _ := exec.Command("tmux", append([]string{"-u", "-f", "/dev/null", "-S", socket}, args...)...).Output()
		return string(out)
	}
	shows := func(text string) {
		testenv.Eventually(t, text, func() bool { return strings.Contains(tmux("capture-pane", "-p"), text) })
	}
	tmux("new-session", "-d", "-x", "200", "-y", "10", "sh", ";", "set", "-g", "set-clipboard", "on")
	t.Cleanup(func() { tmux("kill-server") })
	const copies = `printf '\033]52;c;Y2FuYXJ5\a'`
	tmux("send-keys", copies+`; echo "$((1+1)) copied"`, "Enter")
	shows("2 copied")
	if got := tmux("show-buffer", ";", "delete-buffer"); got != "canary" {
		t.Fatalf("with no berm, the clipboard has %q", got)
	}

	tmux("send-keys", testenv.Bin()+`/berm run -t -- sh -c "`+copies+`; seq 101 200 >f; trap 'kill -9 0' INT; less f </dev/tty & wait"; echo "status $?"`, "Enter")
	shows("109")
	tmux("send-keys", "Down")
	shows("110")
	const modes = "#{alternate_on} #{keypad_cursor_flag}"
	if got := tmux("display", "-p", modes); got != "1 1\n" {
		t.Errorf("while less runs, the modes are %q", got)
	}
	tmux("send-keys", "C-c") // the trap gives less no chance to tidy up
	shows("status 137")
	if got := tmux("display", "-p", modes) + tmux("show-buffer"); got != "0 0\n" {
		t.Errorf("afterwards, the modes and the clipboard are %q", got)
	}
}
