package verify

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/berm-sandbox/berm/internal/host/verify/mock"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// servers are the outside world, on the sealed namespace's loopback.
type servers struct {
	// No root that berm is given verifies impostor.
	web, impostor *mock.World
	// echoPort is for both TCP and UDP.
	httpsPort, httpPort, impostorPort, echoPort int
	// secret is a credential for nothing.
	secret string

	mu    sync.Mutex
	heard []string // names that were looked up, and lines that were echoed
}

func serve(c *canaries) (s *servers, err error) {
	s = &servers{secret: rand.Text()}
	for _, w := range []**mock.World{&s.web, &s.impostor} {
		if *w, err = mock.New(c.dir); err != nil {
			return nil, err
		}
		c.later((*w).Close)
	}
	var errs [3]error
	s.httpsPort, errs[0] = s.web.Listen(0, true)
	s.httpPort, errs[1] = s.web.Listen(0, false)
	s.impostorPort, errs[2] = s.impostor.Listen(0, true)
	return s, errors.Join(errors.Join(errs[:]...), s.serveEchoes(c), s.serveNames(c),
		os.WriteFile(c.dir+"/ca.pem", s.web.CA, 0o600), os.WriteFile(c.dir+"/secret", []byte(s.secret), 0o600))
}

func (s *servers) hear(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = append(s.heard, text)
}

func (s *servers) hasHeard(part string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.heard, func(text string) bool { return strings.Contains(text, part) })
}

func (s *servers) serveEchoes(c *canaries) error {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	c.later(l.Close)
	go probespec.Echo(l, s.hear)
	s.echoPort = l.Addr().(*net.TCPAddr).Port
	_, err = serveUDP(c, s.echoPort, func(line []byte) []byte {
		s.hear(string(line))
		return line
	})
	return err
}

// serveNames becomes the resolver that berm uses.
func (s *servers) serveNames(c *canaries) error {
	address, err := serveUDP(c, 0, s.resolve)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.DialUDP("udp", nil, address)
	}}
	return err
}

// resolve gives 127.0.0.1 for every name.
func (s *servers) resolve(query []byte) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	q := m.Questions[0]
	s.hear(q.Name.String())
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: m.ID, Response: true, Authoritative: true}, Questions: m.Questions}
	if q.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}}
	}
	packed, _ := reply.Pack() // its name has just been unpacked
	return packed
}

func serveUDP(c *canaries, port int, answer func([]byte) []byte) (*net.UDPAddr, error) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, err
	}
	c.later(conn.Close)
	go func() {
		packet := make([]byte, 4096)
		for n, from, err := conn.ReadFrom(packet); err == nil; n, from, err = conn.ReadFrom(packet) {
			_, _ = conn.WriteTo(answer(packet[:n]), from)
		}
	}()
	return conn.LocalAddr().(*net.UDPAddr), nil
}
