package e2b

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// transport returns the sandbox's own, so that no connection is ever shared between two.
func (a *API) transport(b *fleet.Instance) *http.Transport {
	if t, ok := a.transports.Load(b); ok {
		return t.(*http.Transport)
	}
	t := &http.Transport{DisableCompression: true, MaxIdleConns: 16, MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute,
		MaxResponseHeaderBytes: 64 << 10, ExpectContinueTimeout: time.Second,
		// The far end is whatever the workload runs, so there is no identity to check.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, TLSHandshakeTimeout: middleware.Patience,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			port, _ := strconv.ParseUint(address[strings.LastIndexByte(address, ':')+1:], 10, 16)
			return b.Network.Dial(ctx, guestwire.Port{Number: uint16(port), Outward: b.Ports.Outward})
		}}
	if first, loaded := a.transports.LoadOrStore(b, t); loaded {
		return first.(*http.Transport)
	}
	context.AfterFunc(b.Life(), func() { a.transports.Delete(b); t.CloseIdleConnections() })
	return t
}

// forward passes a request to the workload's own server, WebSockets too.
func (a *API) forward(w http.ResponseWriter, r *http.Request, b *fleet.Instance, port int) {
	proxy := httputil.ReverseProxy{
		Transport: a.transport(b), FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			out := p.Out
			out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", "localhost:"+strconv.Itoa(port), p.In.URL.RawQuery
			if slices.Contains(b.Ports.TLS, port) {
				out.URL.Scheme = "https"
			}
			p.SetXForwarded()
			out.Host = cmp.Or(strings.ReplaceAll(b.Ports.Host, "${PORT}", strconv.Itoa(port)), p.In.Host)
			a.withholdCredentials(out.Header, b)
		},
		ModifyResponse: func(reply *http.Response) error {
			// A cookie for the whole domain would reach other sandboxes, and the server.
			for i, cookie := range reply.Header["Set-Cookie"] {
				parts := strings.Split(cookie, ";")
				reply.Header["Set-Cookie"][i] = strings.Join(append(parts[:1], slices.DeleteFunc(parts[1:], func(attribute string) bool {
					name, _, _ := strings.Cut(attribute, "=")
					return strings.EqualFold(strings.TrimSpace(name), "domain")
				})...), ";")
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			message := fmt.Sprintf("the sandbox's port %d gave no reply: %.200q", port, err.Error())
			if errors.Is(err, sandbox.ErrNotListening) {
				message = fmt.Sprintf("the sandbox is running, but its port is not open: nothing listens on %d", port)
			}
			a.failTarget(w, r, middleware.Refusal{Status: http.StatusBadGateway, Message: message})
		},
	}
	// The workload may answer while it still reads.
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy.ServeHTTP(w, r)
}

// withholdCredentials takes out berm's, and leaves those of the workload's own in the same headers.
func (a *API) withholdCredentials(h http.Header, b *fleet.Instance) {
	for _, name := range []string{api.TrafficHeader, api.SandboxHeader, api.PortHeader} {
		h.Del(name)
	}
	for _, name := range []string{api.KeyHeader, api.AccessHeader, "Authorization"} {
		if len(h[name]) > 1 || slices.ContainsFunc(h[name], func(value string) bool {
			text := value[strings.LastIndexByte(value, ' ')+1:]
			_, err := a.DB.Authenticate(text)
			return !errors.Is(err, tenant.ErrBadKey) || strings.HasPrefix(text, "e2b_") || b.Entry.Granted(text, func(t fleet.Tokens) string { return t.Access }) != ""
		}) {
			h.Del(name)
		}
	}
}
