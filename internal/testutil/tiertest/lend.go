package tiertest

import (
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berm-sandbox/berm/internal/host/tier"
)

// The standard image lacks some clients. Where it stands in for the host's, it is lent the
// host's own, which fit as both are the same Debian.

// lent is where they are, and the variables by which they are found.
const lent = "/opt/lent"

var lentVariables = []string{"PYTHONPATH=" + lent, "LD_LIBRARY_PATH=" + lent}

// lendPython lends the modules, with what they import and the libraries that they load.
func (t *T) lendPython(modules ...string) {
	if !t.onBase() {
		return
	}
	const gather = `
import os, re, shutil, subprocess, sys
to, packages = sys.argv[1], "/usr/lib/python3/dist-packages/"
before = set(sys.modules)
for name in sys.argv[2:]: __import__(name)
for file in {getattr(sys.modules[name], "__file__", None) or "" for name in set(sys.modules) - before}:
    if file.startswith(packages):
        subprocess.run(["cp", "-aun", packages + file[len(packages):].split("/")[0], to], check=True)
        libraries = subprocess.check_output(["ldd", file], text=True) if file.endswith(".so") else ""
        for library in re.findall(r"=> (\S+/lib(?!c\.|m\.)\S+)", libraries): shutil.copy(library, to)`
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "/usr/bin/python3", append([]string{"-c", gather, dir}, modules...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Mounts = append(t.Mounts, tier.Mount{Host: dir, Guest: lent})
}

// npm returns the words that run it.
func (t *T) npm() string {
	if !t.onBase() {
		return "npm"
	}
	program, err := exec.LookPath("npm")
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	t.check(err)
	dir := strings.TrimSuffix(program, "/bin/npm-cli.js")
	if strings.HasPrefix(dir, "/usr/share/nodejs/") { // Debian's has its modules beside it
		t.Mounts = append(t.Mounts, tier.Mount{Host: "/usr/share/nodejs", Guest: "/usr/share/nodejs"})
		return "node " + program
	}
	t.Mounts = append(t.Mounts, tier.Mount{Host: dir, Guest: "/opt/npm"})
	return "node /opt/npm/bin/npm-cli.js"
}
