package middleware

import (
	"context"
	"fmt"
	"net/http"

	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// LogFields are what is learnt of a request on its way, for the log. Nothing in them is the client's text.
type LogFields struct {
	Route string
	Key   tenant.Key
}

type logFieldsKey struct{}

// WithLogFields returns a request whose log fields will be filled in.
func WithLogFields(r *http.Request, n *LogFields) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), logFieldsKey{}, n))
}

func logFields(r *http.Request) *LogFields { return r.Context().Value(logFieldsKey{}).(*LogFields) }

// Note says whose a request is.
func Note(r *http.Request, key tenant.Key) { logFields(r).Key = key }

// NoteRoute says what kind of request it is.
func NoteRoute(r *http.Request, route string) { logFields(r).Route = route }

// Route is like mux.ServeHTTP, but a path or a method that it lacks is refused as all else is.
func (g *Gate) Route(w http.ResponseWriter, r *http.Request, mux *http.ServeMux) {
	if _, pattern := mux.Handler(r); pattern != "" {
		NoteRoute(r, pattern)
		mux.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Connection", "close")
	g.Fail(w, r, Refusal{http.StatusNotFound, fmt.Sprintf("berm has no route %.20s %.200q", r.Method, r.URL.Path)})
}
