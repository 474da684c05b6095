package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

// A flow is one of the sandbox's connections.
type flow struct {
	*gateway
	id   gatewayrpc.Flow
	host string // a name, or an address
	port int
	// opaque and plain are berm's word, and secure says that the sandbox speaks TLS.
	opaque, plain, secure bool
	protocol              string
	guard                 *credentialGuard // nil unless the host has a secret

	endpoint tcpip.Endpoint
	// first is the upstream that was dialled before the handshake, until it is taken.
	first atomic.Pointer[upstream]
}

// A denied error is one that berm has recorded.
type denied struct{ *gatewayrpc.Answer }

func (d denied) Error() string { return d.Denied }

func (f *flow) refuse(reason, limit string) denied {
	return denied{f.berm.refuse(gatewayrpc.Refused{Kind: "connection", Protocol: cmp.Or(f.protocol, "tcp"), Host: f.host, Port: f.port, Reason: reason, Limit: limit})}
}

const (
	tooManyConnections = "the limit on open connections was reached"
	tooMuchUpload      = "the upload limit was reached"
)

// serveFlow lets the sandbox's handshake finish only when the upstream's has.
func (g *gateway) serveFlow(r *tcp.ForwarderRequest) {
	id := r.ID()
	f := &flow{gateway: g, id: flowOf(id)}
	f.host, f.port = g.names.host(f.id.To.Addr()), int(f.id.To.Port())
	if !g.inbound.take(1) {
		_ = f.refuse(tooManyConnections, "connections")
		g.link.complete(r, true)
		return
	}
	defer g.inbound.give(1)
	if f.id.To == netip.AddrPortFrom(netip.AddrFrom4(netaddr.Gateway4), 53) {
		if c := f.accept(r); c != nil {
			defer c.Close()
			g.serveDNS(c)
		}
		return
	}

	allowed, cut := context.WithCancel(context.Background())
	defer cut()
	g.cutters.Store(f.id, &cut)
	defer g.cutters.CompareAndDelete(f.id, &cut)
	up, answer, err := f.dial(false, func() { g.link.asked(id) })
	if err != nil {
		g.link.complete(r, true)
		return
	}
	f.opaque, f.plain, f.guard = answer.Opaque, answer.Plain, (*credentialGuard)(answer.Guard)
	f.first.Store(up)
	closed := gatewayrpc.Closed{Flow: f.id}
	if c := f.accept(r); c != nil {
		stop := context.AfterFunc(allowed, func() { f.endpoint.Abort(); up.Close() })
		f.serve(newPrefixedConn(c), newPrefixedConn(up))
		stop()
		c.Close()
		closed.Protocol, closed.Sent, closed.Received = f.protocol, c.read.Load(), c.written.Load()
	}
	up.Close()
	g.berm.tell(gatewayrpc.Message{Closed: &closed})
}

// accept returns nil if the sandbox doesn't finish the handshake.
func (f *flow) accept(r *tcp.ForwarderRequest) *countingConn {
	var queue waiter.Queue
	endpoint, err := r.CreateEndpoint(&queue)
	if f.link.complete(r, err != nil); err != nil {
		return nil
	}
	f.endpoint = endpoint
	return &countingConn{TCPConn: gonet.NewTCPConn(&queue, endpoint)}
}

type countingConn struct {
	*gonet.TCPConn
	read, written atomic.Int64
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (c *countingConn) Write(p []byte) (int, error) {
	n, err := c.TCPConn.Write(p)
	c.written.Add(int64(n))
	return n, err
}

// A duplex connection can end one direction alone.
type duplex interface {
	net.Conn
	CloseWrite() error
}

// An upstream is a connection that berm made.
type upstream struct {
	duplex
	made    time.Time
	release func()
}

func (u *upstream) Close() error {
	u.release()
	return u.duplex.Close()
}

// dial has berm make an upstream. It calls asked before it waits.
func (f *flow) dial(again bool, asked func()) (*upstream, *gatewayrpc.Answer, error) {
	if !f.outbound.take(1) {
		return nil, nil, f.refuse(tooManyConnections, "connections")
	}
	release := sync.OnceFunc(func() { f.outbound.give(1) })
	up, answer, err := f.connect(again, asked)
	if err != nil {
		release()
		return nil, nil, err
	}
	return &upstream{up, time.Now(), release}, answer, nil
}

func (f *flow) connect(again bool, asked func()) (duplex, *gatewayrpc.Answer, error) {
	// Under a wildcard, the name itself carries data to whoever serves the zone.
	size := int64(len(f.host))
	if !f.upload.take(size) {
		return nil, nil, f.refuse(tooMuchUpload, "upload")
	}
	answered := f.berm.ask(gatewayrpc.Message{Connect: &gatewayrpc.Connect{Host: f.host, Port: f.port, Flow: f.id, Again: again}})
	asked()
	r := <-answered
	switch {
	case r.Denied != "":
		return nil, nil, denied{r.Answer}
	case r.file == nil:
		return nil, nil, errors.New(r.Failed)
	}
	defer r.file.Close()
	c, err := net.FileConn(r.file)
	if err != nil {
		return nil, nil, err
	}
	return c.(duplex), r.Answer, nil
}
