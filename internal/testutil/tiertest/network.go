package tiertest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// These cases send only to names and to the link's own addresses. The classes of real
// addresses are tested in packages rules and egress, which open no socket for them.

// gatewayPID returns that of the newest gateway.
func (t *T) gatewayPID() int {
	out, err := exec.CommandContext(t.Context(), "pgrep", "-n", "-P", strconv.Itoa(os.Getpid()), "-f", "^berm-gateway link").Output()
	t.check(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(out)))
	t.check(err)
	return pid
}

var networkCases = []testCase{
	{"an offline sandbox's attempts fail at once, and are recorded", func(t *T) {
		for _, network := range []string{"{}", "{allow: []}"} {
			t.newWorld()
			t.setNetwork(network)
			b := t.Start()
			if o := b.Sh(`true`); len(o.Denied) > 0 {
				t.Errorf("doing nothing was denied: %+v", o.Denied)
			}
			b.Python(`import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b"gone", ("198.19.255.1", 9))`).Denies("198.19.255.1:9", "UDP")
			o := b.curl(`https://api.test`).Fails("Could not resolve").Denies("api.test:0", "offline")
			if o.Denied[0].Allow != "api.test" {
				t.Errorf("the flag is %q", o.Denied[0].Allow)
			}
			b.curl(`198.19.255.1:81`).Ends(sandbox.Exited, 7).Denies("198.19.255.1:81", "offline")
			b.curl(`'[fd62:6572:6d00::1]:81'`).Ends(sandbox.Exited, 7).Denies("fd62:6572:6d00::1:81", "offline")
			b.recorded("Kind:lookup Allowed:false Host:api.test", "Reason:the task is offline")
		}
	}},
	{"a denied name never reaches the resolver", func(t *T) {
		resolver := t.online(`{allow: [api.test, "*.wild.test", nowhere.test, 127.0.0.1]}`)
		b := t.Start()
		b.Sh(`getent hosts unused.wild.test >/dev/null`).Prints("")
		b.curl(`https://API.test./a https://x.y.wild.test/b`).Prints("GET /a 0\nGET /b 0\n")
		for _, name := range []string{"secret.evil.test", "wild.test", "api.test.evil.test", "notapi.test"} {
			b.curl(`https://`+name).Fails("Could not resolve").Denies(name+":0", "no rule")
		}
		if o := b.curl(`https://nowhere.test`).Ends(sandbox.Exited, 7); len(o.Denied) > 0 || len(o.Unreachable) != 1 {
			t.Errorf("a name with no address gave %+v", o.Result)
		}
		if got := resolver.names(); !slices.Equal(got, []string{"api.test", "nowhere.test", "x.y.wild.test"}) {
			t.Errorf("the resolver was asked for %q", got)
		}
		b.recorded("Kind:connection Allowed:true Host:x.y.wild.test Port:443", "Address:127.0.0.1", "Rule:*.wild.test")
		b.recorded("Kind:request Allowed:true Host:api.test", "Method:GET Path:/a", "Rule:api.test")
	}},
	{"a name that resolves to loopback is not dialled", func(t *T) {
		t.online(`{allow: [rebound.test, ` + api + `]}`)
		b := t.Start()
		b.curl(`api.test/a`).Prints("GET /a 0\n")
		b.curl(`rebound.test/b`).Ends(sandbox.Exited, 7).Denies("rebound.test:80", "loopback")
		t.arrived("GET /a")
	}},
	{"a port that the rule doesn't list", func(t *T) {
		t.online(`{allow: [{host: api.test, ports: [443], address: 127.0.0.1}]}`)
		b := t.Start()
		b.curl(`https://api.test/a`).Prints("GET /a 0\n")
		b.curl(`http://api.test/b`).Ends(sandbox.Exited, 7).Denies("api.test:80", "port")
		b.recorded("Allowed:false Host:api.test Port:80")
		t.arrived("GET /a")
	}},
	{"the name, the SNI and the Host must agree", func(t *T) {
		t.online(`{allow: [` + api + `, {host: other.test, address: 127.0.0.1}, {host: pinned.test, address: 127.0.0.1, inspect: false}]}`)
		b := t.Start()
		t.check(b.WriteFile(t.Context(), "mock.pem", strings.NewReader(string(t.world.CA)), 0o644))
		b.curl(`-H 'Host: API.test.:443' https://api.test/a`).Prints("GET /a 0\n")
		b.Sh(`env -i curl -sS --cacert mock.pem --capath /none https://pinned.test/b`).Prints("GET /b 0\n") // it sees the mock's own certificate
		for _, words := range []string{`-H 'Host: other.test' https://api.test`, `--http1.1 -H 'Host: api.test:8443' https://api.test`,
			`-H 'Host: other.test' http://api.test`, `--request-target http://other.test/ http://api.test`, `-H 'Host: other.test' http://pinned.test`} {
			b.forbidden(words, "Host header")
		}
		b.curl(`-k --connect-to ::api.test: https://other.test`).Ends(sandbox.Exited, 35).Denies("api.test:443", "server name")
		b.curl(`-k --connect-to ::pinned.test: https://other.test`).Ends(sandbox.Exited, 35).Denies("pinned.test:443", "server name")
		b.curl(`-k --connect-to ::pinned.test: https://198.19.255.1`).Ends(sandbox.Exited, 35).Denies("pinned.test:443", "server name")
		b.curl(`-p -x api.test:80 http://other.test`).Fails("403").Denies("api.test:80", "Host header")
		b.curl(`-p -x api.test:80 http://api.test`).Fails("403")
		t.arrived("GET /a", "GET /b")
	}},
	{"an upstream that can't be verified gets no request", func(t *T) {
		t.online(`{allow: [` + api + `]}`)
		t.Start().curl(`https://api.test/a`).Prints("GET /a 0\n")
		t.policy.Network.CAFile = ""
		if o := t.Start().curl(`-kf https://api.test/b`).Fails("502"); len(o.Unreachable) != 1 || !strings.Contains(o.Unreachable[0].Reason, "ca_file") {
			t.Errorf("the user is told %+v", o.Unreachable)
		}
		t.arrived("GET /a")
	}},
	{"methods and paths, however they are spelled", func(t *T) {
		t.online(`{allow: [{host: api.test, address: 127.0.0.1, methods: [GET, POST], paths: ["/repos/acme/**", /redirect]}]}`)
		b := t.Start()
		b.curl(`https://api.test/repos/%61cme/x/ -: -sS -d a=1 https://api.test/repos/acme`).Prints("GET /repos/%61cme/x/ 0\nPOST /repos/acme 3\n")
		b.forbidden(`-X DELETE https://api.test/repos/acme/x`, "method and path")
		b.forbidden(`https://api.test/repos/acmex`, "method and path")
		for _, path := range []string{"/repos/acme/../other", "/repos/acme/%2e%2e/other", "/repos/acme/..%2fother", "/repos/acme/..\\;/other", "/repos/acme/%252e%252e/other"} {
			b.forbidden(`--path-as-is https://api.test`+path, "ambiguous")
		}
		for _, words := range []string{`-H 'X-HTTP-Method-Override: DELETE'`, `-H 'x_original_url: /admin'`, `-d _method=DELETE`, `-G -d _method=DELETE`} {
			b.forbidden(words+` https://api.test/repos/acme/x`, "take the request for another")
		}
		b.forbidden(`-L 'https://api.test/redirect?to=/admin'`, "method and path")
		b.curl(`-L 'https://api.test/redirect?to=//evil.test'`).Fails("Could not resolve")
		b.curl(`https://api.test/repos/acme/@scope%2fkit`).Prints("GET /repos/acme/@scope%2fkit 0\n")
		t.arrived("GET /repos/%61cme/x/", "POST /repos/acme", "GET /redirect?to=/admin", "GET /redirect?to=//evil.test", "GET /repos/acme/@scope%2fkit")
	}},
	{"the upload limit counts URLs, headers, bodies and plain TCP", func(t *T) {
		t.online(`{allow: [{host: api.test, ports: [443, 7000], address: 127.0.0.1}]}`)
		t.listen(7000, nil, shout)
		t.Limits.Upload = 100 << 10
		const make60K = `head -c 60000 /dev/zero | tr '\0' a >big; `
		for _, words := range []string{`-T big`, `-T - <big`, `-H "X: $(head -c 30000 big)" -G -d "$(head -c 30000 big)"`} {
			b, send := t.Start(), `curl -sS --http1.1 -o /dev/null -w '%{http_code}' https://api.test/up `+words
			b.Sh(make60K + send).Prints("200").Hits()
			b.Sh(send).Prints("403").Hits("upload").Denies("api.test:443", "upload limit")
			b.curl(`https://api.test/bytes/9000000 | wc -c`).Prints("9000000\n")
		}
		const raw = `
import socket
c = socket.create_connection(("api.test", 7000)); c.sendall(b"a" * 60000); c.shutdown(socket.SHUT_WR)
print(len(c.makefile("rb").read()))`
		b := t.Start()
		b.Python(raw).Prints("60000\n")
		b.Python(raw).Ends(sandbox.Exited, 1).Hits("upload")
	}},
	{"open connections and the rate of requests are limited", func(t *T) {
		t.online(`{allow: [` + api + `]}`)
		t.Limits.Connections, t.Limits.Rate = 3, 20
		b := t.Start()
		b.Python(`
import socket
held = [socket.create_connection(("api.test", 80)) for _ in range(3)]
try: socket.create_connection(("api.test", 80))
except ConnectionRefusedError: print("refused")`).Prints("refused\n").Hits("connections")
		testenv.Eventually(t.T, "them to close", func() bool {
			return len(slices.DeleteFunc(b.events(), func(e audit.Event) bool { _, ok := e.(netevent.Disconnect); return !ok })) == 3
		})
		b.curl(`'api.test/[1-20]' | grep -c GET`).Prints("20\n").Hits()
		b.curl(`'api.test/[1-200]' | grep -c 'limit of 20 requests' >/dev/null`).Prints("").Hits("requests_per_minute")
	}},
	{"a flood of denials is counted, in few lines", func(t *T) {
		b := t.Start()
		o := b.Python(`
import socket
for port in [81] * 3000 + list(range(1000, 2500)):
    assert socket.socket().connect_ex(("198.19.255.1", port)) == 111`).Prints("")
		reported, recorded, lines := 0, 0, 0
		for _, d := range o.Denied {
			reported += d.Count
		}
		for _, e := range b.events() {
			switch e := e.(type) {
			case netevent.Attempt:
				recorded, lines = recorded+1, lines+1
			case netevent.Repeats:
				recorded, lines = recorded+e.Count, lines+1
			}
		}
		if reported != 4500 || recorded != 4500 || lines > 1020 {
			t.Errorf("%d were reported, and %d recorded in %d lines", reported, recorded, lines)
		}
		b.Sh(`getent hosts later.test`).Denies("later.test:0", "offline") // the flood hasn't hidden it
	}},
	{"the operator's proxy is used", func(t *T) {
		t.online(`{allow: [nowhere.test, rebound.test, ` + api + `]}`)
		seen := t.startProxy(3128)
		t.Setenv("HTTPS_PROXY", "http://name:word@127.0.0.1:3128")
		b := t.Start()
		b.curl(`https://nowhere.test/a https://api.test/b`).Prints("GET /a 0\nGET /b 0\n")
		b.curl(`https://rebound.test/c`).Denies("rebound.test:443", "loopback")
		for first := true; first || len(seen) > 0; first = false { // a slow curl tries both of a name's addresses
			if got := <-seen; got != "CONNECT nowhere.test:443 Basic bmFtZTp3b3Jk" {
				t.Errorf("the proxy got %q", got)
			}
		}
		b.recorded("Host:nowhere.test", "Proxy:127.0.0.1:3128")
		t.Setenv("NO_PROXY", ".test")
		t.Start().curl(`https://nowhere.test/d`).Ends(sandbox.Exited, 7)
	}},
	{"after the record's disk has been full, commands and the network work again", func(t *T) {
		t.online(`{allow: [` + api + `]}`)
		dir := t.home + "/audit"
		t.check(errors.Join(os.Mkdir(dir, 0o700), syscall.Mount("small", dir, "tmpfs", 0, "size=1m,mode=700")))
		t.Cleanup(func() { t.check(syscall.Unmount(dir, syscall.MNT_DETACH)) })
		b := t.Start()
		b.curl(`https://api.test/before`).Prints("GET /before 0\n")
		t.refused(os.WriteFile(dir+"/filler", make([]byte, 2<<20), 0o600), "no space")
		_, err := b.Start(t.Context(), shell(`curl https://api.test/unrecorded`, strings.Repeat("x", 70<<10)))
		t.refused(err, "no space")
		t.check(os.Remove(dir + "/filler"))
		b.curl(`https://api.test/after`).Prints("GET /after 0\n")
		t.arrived("GET /before", "GET /after")
		t.check(b.Close())
		store, err := audit.Open(t.home)
		t.check(err)
		if report, err := store.Verify(audit.VerifyOptions{}); err != nil || !report.OK() || report.Tasks[0].Status != audit.Sealed {
			t.Errorf("verify gives %+v, %v", report, err)
		}
	}},
	{"the gateway is jailed", func(t *T) {
		t.online(`{allow: [` + api + `]}`)
		t.Start().curl(`api.test/a`).Prints("GET /a 0\n")
		proc := fmt.Sprint("/proc/", t.gatewayPID())
		status := testenv.Read(t.T, proc+"/status")
		for _, want := range []string{"CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
			if !strings.Contains(status, want) || strings.Contains(status, "Uid:\t0\t") {
				t.Errorf("its status is %s", status)
			}
		}
		if mounts := testenv.Read(t.T, proc+"/mountinfo"); strings.Count(mounts, "\n") != 1 || !strings.Contains(mounts, " / ro,") {
			t.Errorf("it has the mounts %s", mounts)
		}
		if devices := testenv.Read(t.T, proc+"/net/dev"); strings.Count(devices, ":") != 1 {
			t.Errorf("it has the devices %s", devices)
		}
	}},
	{"killing the gateway cuts the network, and the task is told why", func(t *T) {
		t.online(`{allow: [` + api + `]}`)
		t.Limits.Timeout = policy.Duration(2 * 60e9)
		b := t.Start()
		download := b.begin(shell(`curl -sSN 'https://api.test/events?gap=1h'`))
		download.await("data: first\n\n")
		t.check(syscall.Kill(t.gatewayPID(), syscall.SIGKILL))
		const why = "the network was cut, because berm's gateway ended (signal: killed)"
		download.finish().Ends(sandbox.Exited, 56).Fails(why)
		b.curl(`https://api.test/a`).Ends(sandbox.Exited, 6).Denies("api.test:0", why)
		if !slices.Contains(b.events(), audit.Event(audit.Failure{Message: why})) {
			t.Error("the record doesn't say so")
		}
		for range 5 {
			t.check(syscall.Kill(t.gatewayPID(), syscall.SIGKILL))
			b.curl(`https://api.test/b`).Ends(sandbox.Exited, 6).Denies("api.test:0", why)
		}
		t.arrived("GET /events?gap=1h")
	}},
}
