package server_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestFileRoutes(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	r := start(t, "")
	key := r.key("default", tenant.Agent)
	b := r.create(key, "{}")
	inside := func(route, body string) reply { return b.at("49983", route, body, "X-Access-Token", b.Access) }
	rpc := func(method, body string) reply { return inside("POST /filesystem.Filesystem/"+method, body) }

	// An upload that is cut leaves the old content.
	inside("POST /files?path=f", "old").is(http.StatusOK)
	for kind, body := range map[string]string{"application/octet-stream": "new", "multipart/form-data; boundary=b": "--b\r\nContent-Disposition: form-data; name=file\r\n\r\nnew"} {
		cut := r.raw("POST /files?path=f HTTP/1.1\nHost: localhost\n%s: %s\n%s: 49983\nX-Access-Token: %s\nContent-Type: %s\nContent-Length: 1000\n\n%s",
			api.SandboxHeader, b.ID, api.PortHeader, b.Access, kind, body)
		b.prints(`until ls -A | grep -q upload; do sleep 0.01; done; echo begun`, "begun")
		cut.Close()
		b.prints(`while ls -A | grep -q upload; do sleep 0.01; done; echo "[$(cat f)]"`, "[old]")
	}

	// A path that can't be right is the caller's fault, on every route.
	b.prints(`ln -s loop loop; ln -s $PWD/far far; echo made`, "made")
	for name, cause := range map[string]string{strings.Repeat("n", 300): "too long", "loop/x": "symbolic links", "far/x": "symbolic links", "/etc/passwd/x": "not a directory|a file is where|no such file|not a folder"} {
		path := fmt.Sprintf(`{"path": %q}`, name)
		tree := api.Prefix + "/sandboxes/" + b.ID + "/tree?path=" + name
		for _, got := range []reply{
			inside("GET /files?path="+name, ""), inside("POST /files?path="+name, "x"), rpc("Stat", path), rpc("ListDir", path), rpc("MakeDir", path), rpc("CreateWatcher", path),
			rpc("Move", fmt.Sprintf(`{"source": "f", "destination": %q}`, name)), r.call(key, "GET "+tree, ""),
			r.call(key, "PUT "+tree, "--b\r\nBerm-Entry: path=.&kind=file&mode=644\r\n\r\nx\r\n--b--\r\n", "Content-Type", "multipart/mixed; boundary=b"),
		} {
			got.refusedFor(cause)
		}
		if got := rpc("Remove", path); got.StatusCode != http.StatusOK {
			got.refusedFor(cause)
		}
	}
	for _, name := range []string{"loop", "far"} {
		inside("GET /files?path="+name, "").refusedFor("symbolic links")
		inside("POST /files?path="+name, "x").refusedFor("symbolic links")
	}
	inside("GET /files?path=/proc/1/status", "").refusedFor("/proc")
	inside("GET /files?path=f&username=stranger", "").refusedFor("no account")

	// So are variables with which no command could start.
	large := strings.Repeat("v", 120<<10)
	r.create(key, fmt.Sprintf(`{"envVars": {"A": %q, "B": %[1]q}}`, large)).prints(`echo ${#A} ${#B}`, "122880 122880")
	r.call(key, "POST /sandboxes", fmt.Sprintf(`{"envVars": {"A": %q, "B": %[1]q, "C": %[1]q}}`, large)).refusedFor("variables are over the limit")
	r.call(key, "POST /sandboxes", fmt.Sprintf(`{"envVars": {"BIG": %q}}`, strings.Repeat("v", 200_000))).refusedFor("BIG.* has 200004 bytes")
}

func (p reply) refusedFor(cause string) {
	p.r.Helper()
	if p.StatusCode/100 != 4 || !regexp.MustCompile(cause).MatchString(p.text) {
		p.r.Errorf("%.80s gave %d %.700s, want a 4xx with %q", p.what, p.StatusCode, p.text, cause)
	}
}
