package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/term"

	"github.com/berm-sandbox/berm/internal/api/command"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// adviseOnProgram explains a failure that may come of the sandbox's not having
// the program that the user's shell would run.
func adviseOnProgram(name string, r command.Result) string {
	missing := !r.Started && r.ExitCode == command.StatusNotFound
	// A guess is for a person. A program may be comparing stderr.
	if !missing && (r.ExitCode == 0 || r.Reason != command.Exited || strings.Contains(name, "/") || !term.IsTerminal(stderrFD)) {
		return ""
	}
	found, err := exec.LookPath(name)
	if err != nil && missing && strings.Contains(name, "/") {
		found = name
		_, err = os.Stat(name)
	}
	if err != nil || inHostImage(found) {
		return ""
	}
	if !filepath.IsAbs(found) {
		return fmt.Sprintf("It is on the host. Copy it in: --in %s", termsafe.Command([]string{found + ":" + found}))
	}
	const inside = "On the host it is %s, and the sandbox has only what is in /usr."
	if filepath.Base(filepath.Dir(found)) == "shims" {
		return fmt.Sprintf(inside+"\n  That is a version manager's shim. Mount the folder of the version that it picks (`pyenv prefix` or the like)"+
			"\n  at the same path, with --mount DIR:DIR, and run the program by its full path.", termsafe.Line(found))
	}
	var flags []string
	for _, dir := range installation(found) {
		flags = append(flags, "--mount", dir+":"+dir)
	}
	return fmt.Sprintf(inside+"\n  To run that one: berm run %s", termsafe.Line(found), termsafe.Command(append(flags, "--", found)))
}

func inHostImage(program string) bool {
	dir, err := filepath.EvalSymlinks(filepath.Dir(program))
	return err == nil && strings.HasPrefix(dir+"/", "/usr/")
}

// installation returns what to mount for a program to run: its own prefix and,
// as for a virtualenv, that of the program that it links to.
func installation(program string) []string {
	prefix := func(program string) string {
		dir := filepath.Dir(program)
		// Not the home, nor ~/.local, which hold much else.
		if home, _ := os.UserHomeDir(); filepath.Base(dir) == "bin" && !strings.HasPrefix(home+"/.local/", filepath.Dir(dir)+"/") && dir != "/bin" {
			return filepath.Dir(dir)
		}
		return program
	}
	dirs := []string{prefix(program)}
	if target, err := filepath.EvalSymlinks(program); err == nil && !inHostImage(target) && !strings.HasPrefix(target+"/", dirs[0]+"/") {
		dirs = append(dirs, prefix(target))
	}
	return dirs
}
