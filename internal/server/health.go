package server

import (
	"net/http"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
)

// readiness is the last look at the state folder. /health needs no key, so a look serves all who ask for a moment.
type readiness struct {
	sync.Mutex
	at     time.Time
	reason string // why no sandbox could be started, or ""
}

func (s *Server) ready() bool {
	r := &s.readiness
	r.Lock()
	defer r.Unlock()
	if time.Since(r.at) < 50*time.Millisecond {
		return r.reason == ""
	}
	reason := ""
	if err := audit.Ready(s.Home); err != nil {
		reason = err.Error()
	}
	if reason != "" && r.reason == "" {
		s.Log.Error("the server is not ready, as it can start no sandbox", "error", reason)
	} else if reason == "" && r.reason != "" {
		s.Log.Info("the server is ready again")
	}
	r.at, r.reason = time.Now(), reason
	return reason == ""
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Connection", "close")
	switch {
	case s.stopping.Load():
		s.Fail(w, r, fleet.Busy{Reason: "the server is stopping"})
	case !s.ready():
		s.Fail(w, r, fleet.Busy{Reason: "the server can start no sandbox; its log has the reason"})
	default:
		_ = middleware.Reply(w, http.StatusOK, map[string]string{"status": "ok"})
	}
}
