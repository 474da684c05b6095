// Package middleware authenticates each request to the server, limits its size and duration, and
// turns errors into HTTP replies.
//
// It trusts the database of keys, and nothing in a request.
package middleware

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// A Gate is safe for concurrent use.
type Gate struct {
	*fleet.Fleet
	// Tenant is the only one that is served, or empty if there may be several.
	Tenant string
	// Domain ends the names of sandboxes' ports. It may have a port.
	Domain string

	mu    sync.Mutex
	inUse map[string]*keyUse
	held  map[string]int // bytes of bodies, by tenant
}

// A keyUse is a key's requests that may last, and that its revocation must end.
type keyUse struct {
	context.Context
	revoke context.CancelFunc
	count  int
}

// A Handler answers a request that had a good key. It may return an error if it has written nothing.
type Handler func(http.ResponseWriter, *http.Request, tenant.Key) error

// Any stands for either role.
const Any tenant.Role = ""

var errNoKey = Refusal{http.StatusUnauthorized, "the request has no key: send one as X-API-Key, or as a bearer token. `berm env` prints one"}

// KeyText returns the key that a request has, or "".
func KeyText(r *http.Request) string {
	if text := r.Header.Get(api.KeyHeader); text != "" {
		return text
	}
	if scheme, text, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(text)
	}
	return ""
}

// Key returns a request's key, if it is good and has the role.
func (g *Gate) Key(r *http.Request, role tenant.Role) (tenant.Key, error) {
	text := KeyText(r)
	if text == "" {
		return tenant.Key{}, errNoKey
	}
	key, err := g.DB.Authenticate(text)
	switch {
	case err != nil:
		return key, err
	case g.Tenant != "" && key.Tenant != "" && key.Tenant != g.Tenant:
		return key, errcode.Forbidden.Errorf("%v", tenant.SecondTenant(g.Tenant, key.Tenant))
	case role == tenant.Agent && key.Role != role:
		return key, errcode.Forbidden.Errorf("an operator's key can't make or use a sandbox, so that no key can approve its own calls")
	case role == tenant.Operator && key.Role != role:
		return key, errcode.Forbidden.Errorf("this takes an operator's key, and the one given is an agent's")
	}
	Note(r, key)
	return key, nil
}

// WithKey puts a handler behind a key.
func (g *Gate) WithKey(role tenant.Role, h Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, err := g.Key(r, role)
		if err == nil {
			err = h(w, r, key)
		}
		g.Fail(w, r, err)
	})
}

// An EntryHandler answers a request about the sandbox that its path names as {id}.
type EntryHandler func(http.ResponseWriter, *http.Request, tenant.Key, *fleet.Entry) error

// An InstanceHandler answers one that needs the sandbox to be running.
type InstanceHandler func(http.ResponseWriter, *http.Request, tenant.Key, *fleet.Instance) error

// WithInstance is like WithEntry, but the sandbox is never paused: it is resumed, or the request is refused.
func (g *Gate) WithInstance(role tenant.Role, h InstanceHandler) http.Handler {
	return g.WithEntry(role, func(w http.ResponseWriter, r *http.Request, key tenant.Key, e *fleet.Entry) error {
		b, err := e.Awake(r.Context())
		if err != nil {
			return err
		}
		return h(w, r, key, b)
	})
}

// WithEntry puts a handler behind a key that may see the sandbox.
func (g *Gate) WithEntry(role tenant.Role, h EntryHandler) http.Handler {
	return g.WithKey(role, func(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
		e, err := g.Get(key, r.PathValue("id"))
		if err != nil {
			return err
		}
		return h(w, r, key, e)
	})
}

// Enter lets a request last as long as its sandbox and its key do, however slowly its
// client sends or reads. It holds up no other sandbox meanwhile. leave must be called.
func (g *Gate) Enter(w http.ResponseWriter, r *http.Request, b *fleet.Instance, keyID string) (_ *http.Request, leave func(), err error) {
	ctx, leaveBox, err := b.BeginRequest(r.Context(), keyID == "")
	if err != nil {
		return nil, nil, err
	}
	r, release := g.Hold(w, r.WithContext(ctx), keyID)
	return r, func() { release(); leaveBox() }, nil
}

// lastWords is how long a request has, once its context has ended, to say why.
const lastWords = time.Second

// Hold lifts a request's deadlines until its context ends, or its key, if it has one, is revoked.
func (g *Gate) Hold(w http.ResponseWriter, r *http.Request, keyID string) (_ *http.Request, release func()) {
	ctx, cancel := context.WithCancelCause(r.Context())
	good, drop := g.UntilRevoked(keyID)
	stopKey := context.AfterFunc(good, func() { cancel(tenant.ErrBadKey) })
	control := http.NewResponseController(w)
	setDeadlines := func(t time.Time) { // a connection that can't take them has been closed or taken over
		_, _ = control.SetReadDeadline(t), control.SetWriteDeadline(t)
	}
	setDeadlines(time.Time{})
	hurried := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { setDeadlines(time.Now().Add(lastWords)); close(hurried) })
	return r.WithContext(ctx), func() {
		if stop() {
			_ = control.SetWriteDeadline(time.Now().Add(Patience)) // for what is still buffered
		} else {
			<-hurried // w must not be used once its handler has returned
		}
		stopKey()
		drop()
		cancel(nil)
	}
}

// UntilRevoked returns a context that ends soon after a key is revoked. drop must be called.
func (g *Gate) UntilRevoked(keyID string) (_ context.Context, drop func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inUse == nil {
		g.inUse = map[string]*keyUse{}
	}
	u := g.inUse[keyID]
	if u == nil {
		u = &keyUse{}
		u.Context, u.revoke = context.WithCancel(context.Background())
		g.inUse[keyID] = u
		go g.watch(keyID, u)
	}
	u.count++
	return u, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		u.count--
	}
}

// watch polls, as it is another process that revokes.
func (g *Gate) watch(keyID string, u *keyUse) {
	defer u.revoke()
	for over := false; !over; {
		time.Sleep(time.Second)
		_, err := g.DB.Key(keyID)
		g.mu.Lock()
		if over = u.count == 0 || keyID != "" && errors.Is(err, tenant.ErrBadKey); over {
			delete(g.inUse, keyID)
		}
		g.mu.Unlock()
	}
}

// Record returns the store that has a record, if it is the key's to see.
func (g *Gate) Record(key tenant.Key, id string) (*audit.Store, error) {
	may, err := g.DB.MayRead(key, id)
	if err != nil || !may {
		return nil, cmp.Or(err, errcode.NotFound.Errorf("there is no record of a sandbox %.64q", id))
	}
	return audit.Open(g.Home)
}
