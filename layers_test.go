package berm_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

const module = "github.com/berm-sandbox/berm"

// layers are the folders of internal, from the bottom up. Each may import itself and those before it.
var layers = []string{"base", "proto", "policy", "api", "image", "host", "server", "cli"}

// untrusted are the folders whose code runs beside hostile code or parses its bytes. Each may
// import only itself, base and proto, and no other folder may import it.
var untrusted = []string{"insandbox", "gateway"}

// mayImport states the rules. Only tests import testutil, which may import any layer.
func mayImport(from, to string) bool {
	switch {
	case from == to:
		return true
	case slices.Contains(untrusted, from):
		return to == "base" || to == "proto"
	case !slices.Contains(layers, to):
		return false
	}
	return from == "testutil" || slices.Index(layers, to) < slices.Index(layers, from)
}

// folder returns the top folder of a package in internal, or "" for any other package.
func folder(importPath string) string {
	rest, ok := strings.CutPrefix(importPath, module+"/internal/")
	if !ok {
		return ""
	}
	name, _, _ := strings.Cut(rest, "/")
	return name
}

func goList(t *testing.T, args ...string) []string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	testenv.Check(t, err)
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsFollowTheLayers(t *testing.T) {
	t.Parallel()
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...") {
		names := strings.Fields(line)
		from := folder(names[0])
		if !slices.Contains(slices.Concat(layers, untrusted, []string{"testutil"}), from) {
			t.Errorf("%s is in no layer", names[0])
		}
		for _, imported := range names[1:] {
			if strings.HasPrefix(imported, module) && !mayImport(from, folder(imported)) {
				t.Errorf("%s imports %s", names[0], imported)
			}
		}
	}
}

func TestTrustedProgramsLinkNoUntrustedCode(t *testing.T) {
	t.Parallel()
	for _, name := range goList(t, "-deps", ".", "./cmd/berm", "./cmd/berm-service", "./cmd/berm-kube") {
		if slices.Contains(untrusted, folder(name)) || folder(name) == "testutil" {
			t.Errorf("a trusted program links %s", name)
		}
	}
}

func TestUntrustedProgramsLinkNoTrustedCode(t *testing.T) {
	t.Parallel()
	for _, name := range goList(t, "-deps", "./cmd/berm-guest", "./cmd/berm-wasm", "./cmd/berm-probe", "./cmd/berm-gateway") {
		if !slices.Contains(slices.Concat(untrusted, []string{"", "base", "proto"}), folder(name)) {
			t.Errorf("an untrusted program links %s", name)
		}
	}
}

// Every sandbox pays for what berm-guest links, in start-up time and in memory.
func TestTheGuestStaysThin(t *testing.T) {
	for _, name := range goList(t, "-deps", "./cmd/berm-guest") {
		foreign := strings.Contains(name, ".") && !strings.HasPrefix(name, module) && name != "golang.org/x/sys/unix"
		if foreign || slices.Contains([]string{"net", "os/user", "crypto", "encoding/json", "runtime/cgo"}, name) {
			t.Errorf("berm-guest links %s", name)
		}
	}
}

// Every task pays for what berm links, so what images need is in berm-image, and what servers do in berm-service.
func TestBermLeavesMuchToItsCompanions(t *testing.T) {
	for _, name := range goList(t, "-deps", "./cmd/berm") {
		// --out checks git's objects with these two, whose initialisation takes some microseconds.
		compresses := strings.Contains(name, "compress/") && name != "compress/zlib" && name != "compress/flate"
		if name == "net/http" || compresses || strings.Contains(name, "go-containerregistry") || strings.Contains(name, "buildkit") || strings.Contains(name, "k8s.io") {
			t.Errorf("berm links %s", name)
		}
	}
}
