package server_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/server"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// raw sends the start of a request, and then neither sends nor reads.
func (r *rig) raw(format string, args ...any) net.Conn {
	c, err := new(net.Dialer).DialContext(r.Context(), "tcp", strings.TrimPrefix(r.url, "http://"))
	r.check(err)
	r.Cleanup(func() { c.Close() })
	_, err = fmt.Fprintf(c, strings.ReplaceAll(format, "\n", "\r\n"), args...)
	r.check(err)
	return c
}

// answer reads until the server hangs up.
func (r *rig) answer(c net.Conn) string {
	r.check(c.SetDeadline(time.Now().Add(2 * time.Minute)))
	text, err := io.ReadAll(c)
	r.check(err)
	return string(text)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat(" ", len(p))), nil }

func badClients(t *testing.T) {
	r := start(t, "")
	key := r.key("", tenant.Agent)
	victim, bystander := r.create(key, ""), r.create(key, "")
	inside := fmt.Sprintf("Host: localhost\r\n%s: %s\r\n%s: %s", api.SandboxHeader, victim.ID, api.AccessHeader, victim.Access)

	var slow []net.Conn
	for range 200 {
		slow = append(slow, r.raw("POST /sandboxes HTTP/1.1\nHost: local"))
	}
	r.raw("POST /sandboxes HTTP/1.1\nHost: localhost\nX-API-Key: %s\nContent-Length: 100\n\n{", key)
	r.raw("POST /files?path=half HTTP/1.1\n%s\nContent-Length: 100\n\nsome", inside)
	victim.prints("head -c 50M /dev/zero >big; echo made", "made")
	r.raw("GET /files?path=big HTTP/1.1\n%s\n\n", inside)
	flood := `{"process": {"cmd": "sh", "args": ["-c", "touch began; head -c 500M /dev/zero; touch ended"]}}`
	flood = string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(flood)))) + flood
	deaf := r.raw("POST /process.Process/Start HTTP/1.1\n%s\nContent-Type: application/connect+json\nContent-Length: %d\n\n%s", inside, len(flood), flood)

	for _, route := range []string{"POST /sandboxes", "POST /berm/v1/plan", "PUT /sandboxes/" + victim.ID + "/network"} {
		got := r.answer(r.raw("%s HTTP/1.1\nHost: localhost\nX-API-Key: %s\nContent-Length: 99999999999\n\n", route, key))
		if !strings.HasPrefix(got, "HTTP/1.1 413") {
			t.Errorf("%s with a huge length gave %q", route, got)
		}
	}
	for route, port := range map[string]string{"POST /execute": "49999", "POST /process.Process/SendInput": "49983"} {
		got := r.open(t.Context(), route, io.LimitReader(endless{}, 17<<20), api.SandboxHeader, victim.ID, api.PortHeader, port, api.AccessHeader, victim.Access)
		if got.Body.Close(); got.StatusCode != http.StatusRequestEntityTooLarge && got.StatusCode != http.StatusTooManyRequests {
			t.Errorf("%s with a huge body gave %d", route, got.StatusCode)
		}
	}
	victim.at("49983", "POST /files?path=more", strings.Repeat("x", 20<<20), api.AccessHeader, victim.Access).is(http.StatusInsufficientStorage, "64 MiB")
	victim.prints("rm more; echo freed", "freed")
	long, _ := bufio.NewReader(r.raw("GET /sandboxes HTTP/1.1\nHost: localhost\nX-Long: %s\n\n", strings.Repeat("x", 80<<10))).ReadString('\n')
	if !strings.HasPrefix(long, "HTTP/1.1 431") {
		t.Errorf("a huge header gave %q", long)
	}

	bystander.prints("head -c 5M /dev/zero | wc -c", "5242880")
	r.create(key, "").prints("echo new", "new")
	for _, c := range slow {
		r.answer(c)
	}
	// Seconds later the flood still waits for its reader, and isn't held in memory.
	victim.prints("ls | xargs", "began big half\n")
	deaf.Close()
	testenv.Eventually(t, "the flood to end", func() bool { _, out := victim.begin("ls")(); return strings.Contains(out, "ended") })
	r.call(key, "DELETE /sandboxes/"+victim.ID, "").is(http.StatusNoContent)
	r.call(key, "GET /berm/v1/audit/"+victim.ID+"/verify", "").is(http.StatusOK, `"sealed"`, `"ok":true`)
}

func heldBodiesAreBounded(t *testing.T) {
	r := start(t, multi)
	key, other := r.key("a", tenant.Agent), r.key("b", tenant.Agent)
	b := r.create(key, "")
	large := strings.Repeat(" ", 900<<10) + "{}"
	full := func() bool { return r.call(key, "POST /berm/v1/plan", large).StatusCode == http.StatusTooManyRequests }

	var held []net.Conn // each lacks its last byte
	for range 8 {
		held = append(held, r.raw("POST /process.Process/SendInput HTTP/1.1\nHost: localhost\n%s: %s\n%s: %s\nContent-Type: application/json\nContent-Length: %d\n\n%s",
			api.SandboxHeader, b.ID, api.AccessHeader, b.Access, 16<<20, strings.Repeat(" ", 16<<20-1)))
	}
	// A request that came while they were still being read could take the room of the last.
	testenv.Eventually(t, "the bodies to be read", func() bool { return r.Held("a") == len(held)*(16<<20-1) })
	r.call(key, "POST /berm/v1/plan", large).is(http.StatusTooManyRequests)
	b.at("49983", "POST /process.Process/List", large, api.AccessHeader, b.Access).is(http.StatusTooManyRequests, "large requests")
	b.at("49983", "POST /files?path=file", large, api.AccessHeader, b.Access).is(http.StatusOK)
	b.prints("echo small", "small")
	r.call(other, "POST /berm/v1/plan", large).is(http.StatusOK)
	held[0].Close()
	testenv.Eventually(t, "room", func() bool { return !full() })
}

func visitorsLeaveRoom(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.PublicPorts = true })
	b := r.create(r.key("", tenant.Agent), "")
	live, err := r.Lookup(b.ID)
	r.check(err)
	for err == nil {
		_, _, err = live.Instance().BeginRequest(t.Context(), true)
	}
	b.at("8000", "GET /", "").is(http.StatusTooManyRequests)
	b.prints("echo still", "still")
}
