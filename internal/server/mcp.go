package server

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/mcp"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

const (
	// A conversation that is silent for this long is over, and its sandbox with it.
	mcpIdle     = time.Hour
	maxSessions = 1000 // of one tenant
	maxRequests = 1000 // of one tenant, under way
)

// Later versions of the protocol have no sessions over HTTP, and so nothing for a sandbox to last.
var mcpVersions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// An mcpHost is the [mcp.Source] of a server's conversations.
type mcpHost struct {
	*middleware.Gate
	handler http.Handler
	// open ends when the server stops, and with it the streams on which clients only listen.
	open   context.Context
	hangUp context.CancelFunc

	mu                 sync.Mutex
	sessions, requests map[string]int // by tenant
}

type keyKey struct{}

func newMCP(g *middleware.Gate) *mcpHost {
	h := &mcpHost{Gate: g, sessions: map[string]int{}, requests: map[string]int{}}
	h.open, h.hangUp = context.WithCancel(context.Background())
	s := mcp.New(h, mcpVersions)
	s.AddReceivingMiddleware(h.countSessions)
	streamable := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s.Server },
		// The server has checked the Host header, and knows its own names.
		&sdk.StreamableHTTPOptions{SessionTimeout: mcpIdle, MaxRequestBodyBytes: 16 << 20, DisableLocalhostProtection: true})
	// This is how the SDK is told whose a request is. It then keeps each session to one key.
	h.handler = auth.RequireBearerToken(func(ctx context.Context, _ string, _ *http.Request) (*auth.TokenInfo, error) {
		key := ctx.Value(keyKey{}).(tenant.Key)
		return &auth.TokenInfo{UserID: key.ID, Extra: map[string]any{"key": key}}, nil
	}, &auth.RequireBearerTokenOptions{AllowMissingExpiration: true})(streamable)
	return h
}

func keyOf(r sdk.Request) tenant.Key { return r.GetExtra().TokenInfo.Extra["key"].(tenant.Key) }

// count takes one of a tenant's places, if it has one left.
func (h *mcpHost) count(counts map[string]int, tenant string, most int, what string) (give func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if counts[tenant] >= most {
		return nil, errcode.OverQuota.Errorf("the tenant %s has %d MCP %s already", tenant, most, what)
	}
	counts[tenant]++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		counts[tenant]--
	}, nil
}

func (h *mcpHost) serve(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	give, err := h.count(h.requests, key.Tenant, maxRequests, "requests")
	if err != nil {
		return err
	}
	defer give()
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), keyKey{}, key))
	defer cancel()
	if r.Method == http.MethodGet {
		defer context.AfterFunc(h.open, cancel)()
	}
	r, release := h.Hold(w, r.Clone(ctx), key.ID)
	defer release()
	if r.Body != http.NoBody {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(middleware.Patience))
	}
	r.Header.Set("Authorization", "Bearer checked")
	h.handler.ServeHTTP(w, r)
	return nil
}

// countSessions also ends a conversation when its key is revoked.
func (h *mcpHost) countSessions(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, r sdk.Request) (sdk.Result, error) {
		if method != "initialize" {
			return next(ctx, method, r)
		}
		key, session := keyOf(r), r.GetSession().(*sdk.ServerSession)
		give, err := h.count(h.sessions, key.Tenant, maxSessions, "sessions")
		if err != nil {
			return nil, err
		}
		go func() {
			defer give()
			good, drop := h.UntilRevoked(key.ID)
			defer drop()
			defer context.AfterFunc(good, func() { session.Close() })()
			_ = session.Wait() // however it ended
		}()
		return next(ctx, method, r)
	}
}

var mcpRequest = fleet.Request{Template: fleet.InterpreterTemplate, Fleeting: true, Metadata: map[string]string{"berm.mcp": "true"}, Ports: fleet.Ports{Public: new(false)}}

// Open implements [mcp.Source].
func (h *mcpHost) Open(ctx context.Context, first *sdk.CallToolRequest) (*mcp.Session, error) {
	b, err := h.Create(ctx, keyOf(first), mcpRequest)
	if err != nil {
		return nil, errors.New(h.Message(err, "route", "/mcp"))
	}
	// A session can't close while a call runs, so the sandbox goes first.
	good, drop := h.UntilRevoked(keyOf(first).ID)
	stop := context.AfterFunc(good, func() { b.Kill("the key of its conversation was revoked") })
	context.AfterFunc(b.Life(), func() { stop(); drop() })
	return &mcp.Session{Sandbox: b.Sandbox, Interpreter: b.Interpreter, Env: b.Env, Leave: func() { b.Kill("its conversation ended") }}, nil
}

// Plan implements [mcp.Source].
func (h *mcpHost) Plan(first *sdk.CallToolRequest) (*plan.Plan, error) {
	return h.Fleet.Plan(keyOf(first), mcpRequest)
}
