package middleware

import (
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy"
)

// Bounds on the bodies that are read whole, and so are in the server's memory while their requests wait.
const (
	maxHeld = 128 << 20 // for one tenant
	// A light body always passes, so that a tenant at the bound can still kill what holds it there.
	light    = 64 << 10
	heaviest = 16 << 20 // no route keeps more of one
	// maxPacking is the most by which gzip shrinks anything.
	maxPacking = 1032
)

// MeterBody counts a request's body against its tenant as it is read, until release is called.
func (g *Gate) MeterBody(r *http.Request) (release func()) {
	if r.Body == http.NoBody {
		return func() {}
	}
	body := &meteredBody{ReadCloser: r.Body, g: g, notes: logFields(r), factor: 1}
	for _, name := range []string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		if encoding := r.Header.Get(name); encoding != "" && encoding != "identity" {
			body.factor = maxPacking
		}
	}
	r.Body = body
	return func() { body.charge(0) }
}

// Held returns the bytes that count against a tenant now.
func (g *Gate) Held(tenant string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held[tenant]
}

type meteredBody struct {
	io.ReadCloser
	g                     *Gate
	notes                 *LogFields // which have the key before any handler reads
	factor, size, charged int
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.size = min(b.size+n*b.factor, heaviest); b.size > light && !b.charge(b.size) {
		// Connect passes on only an error of its own kind.
		return 0, connect.NewError(connect.CodeResourceExhausted,
			errcode.OverQuota.Errorf("the tenant has %s of large requests under way", policy.Size(maxHeld)))
	}
	return n, err
}

// charge replaces what the body counts for, if the tenant has room for that.
func (b *meteredBody) charge(size int) bool {
	g, tenant := b.g, b.notes.Key.Tenant
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held == nil {
		g.held = map[string]int{}
	}
	total := g.held[tenant] + size - b.charged
	if total <= maxHeld {
		g.held[tenant], b.charged = total, size
	}
	return total <= maxHeld
}
