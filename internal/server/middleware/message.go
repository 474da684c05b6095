package middleware

import (
	"errors"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/server/fleet"
)

var (
	// infrastructure matches a URL, an IP address, and the ways in which Kubernetes names a namespace.
	infrastructure = regexp.MustCompile(`\b[a-z][a-z0-9+]*://[^\s"']+|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?\b|\[[0-9a-f:]+\]:\d+|` +
		`system:serviceaccount:[^\s"]+|\bnamespaces? "[^"]*"`)
	// folders matches an absolute path, up to its last name.
	folders = regexp.MustCompile(`(^|[\s"'(=:])(/[^\s"':/]+)+/`)
)

// Message returns an error's text for a tenant. If the fault is the server's, it names the cause, but not
// the host's folders or the addresses of what is behind the server. The log gets the whole of it, with the attributes in logged.
func (g *Gate) Message(err error, logged ...any) string {
	whole := err.Error()
	text := strings.ReplaceAll(whole, filepath.Clean(g.Home)+"/", "$BERM_HOME/")
	status := Status(err)
	_, fromGuest := errors.AsType[*guestwire.Status](err)
	if !fromGuest && (status == http.StatusInternalServerError || status == http.StatusBadGateway || status == http.StatusServiceUnavailable) ||
		errors.Is(err, fleet.ErrNoSandbox) { // which says why the sandbox ended
		text = strings.ReplaceAll(text, filepath.Clean(g.Home), "$BERM_HOME")
		text = folders.ReplaceAllString(infrastructure.ReplaceAllString(text, "[hidden]"), "$1.../")
	}
	if status == http.StatusInternalServerError {
		g.Log.Error("a request failed", append(logged, "error", whole)...)
	} else if text != whole {
		g.Log.Warn("a request was refused", append(logged, "error", whole)...)
	}
	return text
}
