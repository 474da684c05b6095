package berm_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

const module = "github.com/berm-sandbox/berm"

// layers go from the bottom up. A package may import only from those below its own.
var layers = [][]string{
	{"atomicfile", "filelock"},
	{"tier/tiertest/wasitool", "tier/tiertest/fetch", "hint", "plain", "version", "testenv", "link", "ask", "mock", "snapshot", "probe"},
	{"ids", "companion", "module", "gpu"},
	{"gitdir", "termsafe"},
	{"policy", "audit", "wire", "seccomp", "cgroup", "slot", "image"},
	{"image/layer", "image/disk", "image/kernel"},
	{"image/confine", "image/source"},
	{"image/base"},
	{"image/stock", "image/imagetest"},
	{"plan", "tree", "wasi", "rules", "gateway"},
	{"secret", "action", "learn", "volume", "otlp", "job", "hostfs"},
	{"egress", "volume/livefs"},
	{"tier", "guest"},
	{"jail"},
	{"cell"},
	{"tier/container", "tier/gvisor", "tier/microvm", "tier/wasm"},
	{"sandbox", "tier/kube"},
	{"interp", "tenant", "api", "build", "verify"},
	{"build/dockerfile"},
	{"fleet", "mcp", "client"},
	{"server/gate", "cli/front"},
	{"server/e2b", "server/console", "cli/remote"},
	{"server", "cli", "tier/tiertest"},
	{"cli/served"},
}

func goList(t *testing.T, args ...string) []string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	testenv.Check(t, err)
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsPointDown(t *testing.T) {
	layer := func(name string) int {
		return slices.IndexFunc(layers, func(l []string) bool { return slices.Contains(l, strings.TrimPrefix(name, module+"/internal/")) })
	}
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...") {
		names := strings.Fields(line)
		if layer(names[0]) < 0 {
			t.Errorf("%s is in no layer", names[0])
		}
		for _, imported := range names[1:] {
			if strings.HasPrefix(imported, module) && (layer(imported) < 0 || layer(imported) >= layer(names[0])) {
				t.Errorf("%s imports %s", names[0], imported)
			}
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
