// Package server is berm's HTTP server: E2B's API, berm's own routes, MCP and the console, on one port.
// It keeps other web pages and strangers out, and leaves each decision on a sandbox to the fleet.
//
// It trusts the operator's configuration and the state folder, and no request.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/berm-sandbox/berm/internal/server/console"
	"github.com/berm-sandbox/berm/internal/server/e2b"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// maxConnections bounds those that are open. A stranger's is closed after one request.
const maxConnections = 10_000

// A Config is the operator's.
type Config struct {
	fleet.Config
	// Tenant is the only one to serve, or empty if there may be several.
	Tenant string
	// Domain ends the names of sandboxes' ports. By default it is localhost, with the server's port.
	Domain string
	TLS    *tls.Config
}

// A Server serves one listener.
type Server struct {
	*middleware.Gate
	Console *console.Console

	listener  net.Listener
	http      *http.Server
	e2b       *e2b.API
	mux       *http.ServeMux
	metrics   *metrics
	mcp       *mcpHost
	stopping  atomic.Bool
	readiness readiness
}

// New returns a server that [Server.Serve] starts.
func New(c Config, l net.Listener) *Server {
	domain := cmp.Or(strings.ToLower(c.Domain), fmt.Sprint("localhost:", l.Addr().(*net.TCPAddr).Port))
	s := &Server{Gate: &middleware.Gate{Fleet: fleet.New(c.Config), Tenant: c.Tenant, Domain: domain}, listener: l, mux: http.NewServeMux()}
	s.e2b, s.metrics, s.mcp = e2b.New(s.Gate), newMetrics(s.Fleet), newMCP(s.Gate)
	s.Console = s.newConsole(c.TLS != nil)
	s.mux.HandleFunc("GET /{$}", s.toConsole)
	for pattern, h := range s.Routes() {
		s.mux.Handle(pattern, h)
	}
	s.http = &http.Server{Handler: s.observe(s.route), TLSConfig: c.TLS, ReadHeaderTimeout: 10 * time.Second, MaxHeaderBytes: 64 << 10,
		IdleTimeout: 10 * time.Minute, // longer than the SDKs keep one
		ErrorLog:    slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug)}
	return s
}

// Routes returns every handler of the API outside the sandboxes, by its pattern.
func (s *Server) Routes() map[string]http.Handler {
	routes := s.ownRoutes()
	maps.Copy(routes, s.e2b.Routes())
	routes["/mcp"] = s.WithKey(tenant.Agent, s.mcp.serve)
	return routes
}

// Serve returns nil after [Server.Stop] has begun.
func (s *Server) Serve() (err error) {
	if l := netutil.LimitListener(s.listener, maxConnections); s.http.TLSConfig != nil {
		err = s.http.ServeTLS(l, "", "")
	} else {
		err = s.http.Serve(l)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Stop refuses new sandboxes, and lets the requests under way finish until grace ends. It then stores or ends every
// sandbox, and returns when their records are sealed. One that the disk has no room for is tried until patience ends.
func (s *Server) Stop(grace, patience context.Context) error {
	s.stopping.Store(true)
	s.Drain()
	s.mcp.hangUp()
	_ = s.http.Shutdown(grace) // those that are left end with their sandboxes
	err := s.Fleet.Stop(patience)
	last, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = s.http.Shutdown(last)
	_ = s.http.Close()
	return err
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	if r.Body != http.NoBody { // the server lifts this when the body has been read
		_ = control.SetReadDeadline(time.Now().Add(middleware.Patience))
	}
	host := strings.ToLower(r.Host)
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.TrimSuffix(strings.Trim(host, "[]"), ".")
	if s.Console.Serves(host) { // first, so that no header or signature gets a sandbox's bytes served on its origin
		_ = control.SetWriteDeadline(time.Now().Add(4 * middleware.Patience))
		s.Console.ServeHTTP(w, r)
		return
	}
	target, inside := s.e2b.Target(r, host)
	if streamed := inside && (target.IsWorkloadPort() || r.URL.Path == "/files") || !inside && (strings.HasSuffix(r.URL.Path, "/tree") || e2b.VolumeUpload(r)); !streamed {
		defer s.MeterBody(r)()
	}
	if err := s.checkBrowser(r, host, target, inside); err != nil {
		w.Header().Set("Connection", "close")
		s.Fail(w, r, err)
	} else if inside {
		s.e2b.ServeTarget(w, r, target)
	} else {
		_ = control.SetWriteDeadline(time.Now().Add(20 * middleware.Patience)) // a first start may pull an image
		s.Route(w, r, s.mux)
	}
}

// checkBrowser keeps a web page from driving the server, whatever key it may have come by.
func (s *Server) checkBrowser(r *http.Request, host string, target e2b.Target, inside bool) error {
	refuse := func(format string, args ...any) error {
		return middleware.Refusal{Status: http.StatusForbidden, Message: fmt.Sprintf(format, args...)}
	}
	// A page can point a name of its own at loopback, and is then of the same origin.
	domain, _, _ := strings.Cut(s.Domain, ":")
	ours := net.ParseIP(host) != nil || strings.HasSuffix("."+host, ".localhost") || strings.HasSuffix("."+host, "."+domain)
	if !ours && s.listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return refuse("the server is not %.100q; if a proxy gives it that name, start it with --domain", host)
	}
	site := r.Header.Get("Sec-Fetch-Site")
	fromPage := r.Header.Get("Origin") != "" || site != "" && site != "none"
	if fromPage && (!inside || !target.IsWorkloadPort() && !target.Signed) {
		return refuse("the server takes no request from a web page")
	}
	return nil
}
