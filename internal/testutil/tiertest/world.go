package tiertest

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/verify/mock"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// RunNetwork runs the cases on the gateway, with no route out, against mocks on loopback.
func RunNetwork(t *testing.T, newTier NewTier) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	// The other cases run while these two wait.
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for _, c := range []struct {
		name string
		run  func(t *T, begun func())
	}{
		{"an event stream outlasts 45 silent seconds", func(t *T, begun func()) {
			stream := t.openEventStream()
			begun()
			stream.finish().Prints("data: second\n\n")
		}},
		{"after a minute's pause, the clock is right and TLS works", pauseForAMinute},
	} {
		started := make(chan struct{})
		begun := sync.OnceFunc(func() { close(started) })
		waiting.Go(func() {
			defer begun()
			t.Run(c.name, func(t *testing.T) { c.run(New(t, newTier), begun) })
		})
		<-started
	}
	all := []group{{"network", networkCases}, {"protocols", protocolCases}, {"secrets", secretCases}, {"spending", spendingCases}, {"life", lifeNetworkCases}}
	if New(t, newTier).onBase() {
		all = append(all, group{"base", baseNetworkCases})
	}
	runGroups(t, all, oneByOne, func(t *testing.T) *T { return New(t, newTier) })
}

// onlineApart lets a case run beside the others, as its mock has a port of its own.
func (t *T) onlineApart() (port int) {
	testenv.Need(t.T, "curl")
	t.newWorld()
	port, err := t.world.Listen(0, true)
	t.check(err)
	t.setNetwork(fmt.Sprintf(`{allow: [{host: api.test, ports: [%d], address: 127.0.0.1}]}`, port), secretOnAPI)
	return port
}

func (t *T) openEventStream() *job {
	port := t.onlineApart()
	t.Limits.Timeout = 3600e9
	stream := t.Start().begin(shell(`curl -sSN "https://api.test:$1/events?gap=45s"`, fmt.Sprint(port)))
	stream.await("data: first\n\n")
	return stream
}

// What many cases' policies have.
const (
	api         = `{host: api.test, address: 127.0.0.1}`
	secretOnAPI = `secrets: {KEY: {from: "env:MOCK_TOKEN", hosts: [api.test]}}`
)

func (t *T) newWorld() {
	var err error
	t.world, err = mock.New(t.TempDir())
	t.check(err)
	t.Cleanup(func() { t.world.Close() })
	t.check(os.Setenv("MOCK_TOKEN", mock.Token))
}

// online starts the mocks, on the usual ports, and gives the policy these sections.
func (t *T) online(network string, more ...string) *resolver {
	t.Helper()
	testenv.Need(t.T, "curl")
	t.newWorld()
	for _, port := range []int{80, 443} {
		_, err := t.world.Listen(port, port == 443)
		t.check(err)
	}
	t.setNetwork(network, more...)
	return t.startResolver()
}

func (t *T) setNetwork(network string, more ...string) {
	t.Helper()
	p, err := policy.Parse("test", []byte("network: "+network+"\n"+strings.Join(more, "\n")))
	t.check(err)
	p.Network.CAFile = t.TempDir() + "/ca.pem"
	testenv.Write(t.T, p.Network.CAFile, string(t.world.CA))
	t.policy.Network, t.policy.Secrets, t.policy.Actions = p.Network, p.Secrets, p.Actions
}

// A resolver is the host's. It answers 127.0.0.1 for every name but nowhere.test.
type resolver struct {
	mu    sync.Mutex
	asked []string
}

func (t *T) startResolver() *resolver {
	c, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:53")
	t.check(err)
	t.Cleanup(func() { c.Close() })
	r := new(resolver)
	go func() {
		for buf := make([]byte, 4096); ; {
			n, from, err := c.ReadFrom(buf)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buf[:n]) != nil {
				return
			}
			q := m.Questions[0]
			r.mu.Lock()
			r.asked = append(r.asked, strings.TrimSuffix(q.Name.String(), "."))
			r.mu.Unlock()
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			if q.Name.String() == "nowhere.test." {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}}
			}
			answer, _ := m.Pack()
			_, _ = c.WriteTo(answer, from)
		}
	}()
	return r
}

func (r *resolver) names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(r.asked)))
}

// listen serves each connection to a port of loopback, with TLS if config is not nil.
func (t *T) listen(port int, config *tls.Config, serve func(net.Conn)) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	t.check(err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			if config != nil {
				c = tls.Server(c, config)
			}
			go func(c net.Conn) {
				defer c.Close()
				serve(c)
			}(c)
		}
	}()
}

// shout answers, once the client has finished, with what it said.
func shout(c net.Conn) {
	said, _ := io.ReadAll(c)
	_, _ = c.Write(bytes.ToUpper(said))
}

func greet(c net.Conn) { _, _ = io.WriteString(c, "220 hello\n") }

// startProxy serves CONNECT on a port, and sends every tunnel to that port of loopback.
func (t *T) startProxy(port int) <-chan string {
	seen := make(chan string, 100)
	t.listen(port, nil, func(c net.Conn) {
		r, err := http.ReadRequest(bufio.NewReader(c))
		if err != nil {
			return
		}
		seen <- r.Method + " " + r.Host + " " + r.Header.Get("Proxy-Authorization")
		up, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+r.URL.Port())
		if err != nil {
			_, _ = io.WriteString(c, "HTTP/1.1 503 No\r\n\r\n")
			return
		}
		defer up.Close()
		_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(c, up) //nolint:errcheck // it ends with the other
		_, _ = io.Copy(up, c)
	})
	return seen
}

// arrived requires exactly these requests, each "METHOD TARGET", to have reached the mock.
func (t *T) arrived(want ...string) {
	t.Helper()
	var got []string
	for _, r := range t.world.Seen() {
		got = append(got, r.Method+" "+r.Target)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the mock got %q, want %q", got, want)
	}
}

// events returns the record so far.
func (b *Box) events() (all []audit.Event) {
	store, err := audit.Open(b.t.home)
	b.t.check(err)
	b.t.check(store.Entries(b.ID(), func(e audit.Entry) error {
		all = append(all, e.Event)
		return nil
	}))
	return all
}

// hasRecorded looks for an attempt whose description has each of the parts.
func (b *Box) hasRecorded(parts ...string) bool {
	return slices.ContainsFunc(b.events(), func(e audit.Event) bool {
		a, ok := e.(netevent.Attempt)
		return ok && !slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(fmt.Sprintf("%+v", a), p) })
	})
}

func (b *Box) recorded(parts ...string) {
	b.t.Helper()
	if !b.hasRecorded(parts...) {
		b.t.Errorf("no attempt has %q: %+v", parts, b.events()[1:])
	}
}

// Denies requires a denial of HOST:PORT with this in its reason.
func (o Outcome) Denies(endpoint, why string) Outcome {
	o.t.Helper()
	for _, d := range o.Denied {
		if fmt.Sprint(d.Host, ":", d.Port) == endpoint && strings.Contains(d.Reason, why) {
			return o
		}
	}
	o.t.Errorf("the denials are %+v, want one of %s about %q; stdout is %.300q, stderr %.600q", o.Denied, endpoint, why, o.Stdout, o.Stderr)
	return o
}

// curl runs it quietly, with words that a shell splits. It trusts the gateway's certificate alone,
// as reading all the usual ones would take most of its time.
func (b *Box) curl(words string) Outcome {
	b.t.Helper()
	return b.Sh(`curl -sS --max-time 120 ${NODE_EXTRA_CA_CERTS:+--cacert $NODE_EXTRA_CA_CERTS} ` + words)
}

// forbidden requires that berm answers a request of curl's with 403, for this reason.
func (b *Box) forbidden(words, why string) Outcome {
	b.t.Helper()
	o := b.curl(`-o /dev/null -w '%{http_code} %header{berm-denied}' `+words).Ends(sandbox.Exited, 0)
	if !strings.HasPrefix(o.Stdout, "403 ") || !strings.Contains(o.Stdout, why) || len(o.Denied) != 1 {
		b.t.Errorf("curl %s got %q and the denials %+v, want 403 about %q", words, o.Stdout, o.Denied, why)
	}
	return o
}
