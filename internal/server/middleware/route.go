package middleware

import (
	"context"
	"fmt"
	"net/http"

	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// Notes are what is learnt of a request on its way, for the log. Nothing in them is the client's text.
type Notes struct {
	Route string
	Key   tenant.Key
}

type notesKey struct{}

// Noting returns a request whose notes will be filled in.
func Noting(r *http.Request, n *Notes) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), notesKey{}, n))
}

func notes(r *http.Request) *Notes { return r.Context().Value(notesKey{}).(*Notes) }

// Note says whose a request is.
func Note(r *http.Request, key tenant.Key) { notes(r).Key = key }

// NoteRoute says what kind of request it is.
func NoteRoute(r *http.Request, route string) { notes(r).Route = route }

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
