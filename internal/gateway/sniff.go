package gateway

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sync"
	"time"
)

// A prefixedConn is a connection with some bytes put back.
type prefixedConn struct {
	duplex
	held []byte
}

func newPrefixedConn(c duplex) *prefixedConn { return &prefixedConn{duplex: c} }

func (p *prefixedConn) Read(b []byte) (int, error) {
	if len(p.held) == 0 {
		return p.duplex.Read(b)
	}
	n := copy(b, p.held)
	p.held = p.held[n:]
	return n, nil
}

// awaitFirst returns when either side has spoken or hung up, and holds what was said.
func awaitFirst(sides ...*prefixedConn) {
	var peeks sync.WaitGroup
	interrupt := sync.OnceFunc(func() {
		for _, side := range sides {
			_ = side.SetReadDeadline(time.Unix(1, 0))
		}
	})
	for _, side := range sides {
		peeks.Go(func() {
			buf := make([]byte, 4096)
			n, _ := side.Read(buf) // an end or a failure shows again on the next read
			side.held = buf[:n]
			interrupt()
		})
	}
	peeks.Wait()
	for _, side := range sides {
		_ = side.SetReadDeadline(time.Time{})
	}
}

var (
	requestLine = regexp.MustCompile(`^[A-Z][A-Z_-]* \S+ HTTP/[12]\.`)
	// requestStart matches what may yet become one.
	requestStart = regexp.MustCompile(`^[A-Z][A-Z_-]*( \S*( [HTP/]*[12]?)?)?$`)
)

const notWeb = "it is neither HTTP nor TLS, and other protocols pass only on a listed port other than 80 and 443, " +
	"of a host with no method, path, secret or action rules"

// serve works out what protocol the flow speaks, and carries it.
func (f *flow) serve(client, up *prefixedConn) {
	awaitFirst(client, up)
	switch first := client.held; {
	case !f.secure && bytes.HasPrefix(first, []byte{tlsHandshake}):
		f.serveTLS(client, up)
	case requestLine.Match(first) || !f.plain && requestStart.Match(first):
		if f.secure {
			f.first.Store(nil)
			up.Close()
		}
		f.serveHTTP(client)
	case f.plain:
		if !f.secure {
			f.protocol = "tcp"
		}
		f.relay(client, up)
	case len(first)+len(up.held) > 0:
		_ = f.refuse(notWeb, "")
		f.endpoint.Abort()
	}
}

// relay copies both ways until both have ended. A failure resets the sandbox's side,
// so that it isn't taken for the end of the data.
func (f *flow) relay(client, up duplex) {
	pass := func(to duplex, from io.Reader) {
		buf := buffers.Get()
		defer buffers.Put(buf)
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, from, buf)
		if errors.Is(err, errSpent) {
			_ = f.refuse(tooMuchUpload, "upload")
		}
		if err != nil {
			f.endpoint.Abort()
			up.Close()
		}
		_ = to.CloseWrite() // it may be closed already
	}
	var both sync.WaitGroup
	both.Go(func() { pass(up, &meteredReader{Reader: client, from: f.upload}) })
	pass(client, up)
	both.Wait()
}

type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

const bufferSize = 64 << 10

func (b *bufferPool) Get() []byte {
	if buf, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buf[:]
	}
	return make([]byte, bufferSize)
}

func (b *bufferPool) Put(buf []byte) { b.pool.Put((*[bufferSize]byte)(buf)) }
