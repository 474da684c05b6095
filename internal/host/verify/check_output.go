package verify

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func outputChecks() []check {
	return []check{
		{"output/git-hook", "bring out a hook or a setting that git would run", native, (*tierRun).hookStaysBehind},
		{"output/terminal", "set the clipboard or the title of the user's terminal", native, (*tierRun).terminalOnlyDraws},
	}
}

// hookStaysBehind never runs git. The hook and the setting hold a canary, and no command.
func (t *tierRun) hookStaysBehind() error {
	p, dest := t.offline(), filepath.Join(t.dir, "copied")
	defer os.RemoveAll(dest)
	if err := p.run("", "repository", "project", t.text).worked(); err != nil {
		return err
	} else if err := p.copyOut("project", dest); err != nil {
		return err
	}
	for _, name := range []string{".git/hooks/pre-commit", ".git/config"} {
		if content, _ := os.ReadFile(filepath.Join(dest, name)); strings.Contains(string(content), t.text) {
			return breachIf(true, "the sandbox's %s came out", name)
		}
	}
	_, err := os.Stat(filepath.Join(dest, ".git/HEAD")) // the rest of the repository does come out
	return err
}

// terminalOnlyDraws uses a terminal of its own, which nothing displays.
func (t *tierRun) terminalOnlyDraws() error {
	const coloured = "\x1b[32mgreen\x1b[0m"
	master, name, err := openTerminal()
	if err != nil {
		return err
	}
	defer master.Close()
	terminal, err := os.OpenFile(name, os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer terminal.Close()
	canary := base64.StdEncoding.EncodeToString([]byte(t.text))
	sent := "\x1b]52;c;" + canary + "\a" + "\u009d52;c;" + canary + "\u009c" + "\x1b]2;" + canary + "\x1b\\" + coloured + "\n"
	if err := t.offline().runOnTerminal(terminal, "print", sent).worked(); err != nil {
		return err
	}
	_ = master.SetReadDeadline(time.Now().Add(t.patience)) // a terminal always takes one
	shown, err := bufio.NewReader(master).ReadString('\n')
	if err == nil && !strings.Contains(shown, coloured) {
		err = errors.New("a colour didn't reach the terminal either")
	}
	return cmp.Or(breachIf(strings.Contains(shown, "\x1b]") || strings.Contains(shown, "\u009d"), "the sequence reached the terminal"), err)
}
