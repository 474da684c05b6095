package console

import (
	"net/http"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

const (
	sessionHeader = "Berm-Session"
	ticketLife    = 5 * time.Minute
	sessionLife   = 12 * time.Hour
)

var (
	errNoSession = middleware.Refusal{Status: http.StatusUnauthorized, Message: "the session has ended"}
	errNoTicket  = middleware.Refusal{Status: http.StatusUnauthorized, Message: "the link has been used, or has expired: `berm console` prints another"}
)

// Link answers an operator with a link that signs one browser in. The ticket is in its
// fragment, which reaches no proxy's log, and which a link's preview doesn't spend.
func (c *Console) Link(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	return middleware.Reply(w, http.StatusCreated, api.Link{URL: c.URLFor(r) + "#ticket=" + c.tickets.issue(key.ID), Ends: time.Now().Add(ticketLife).UTC()})
}

// holder looks up the key of a pass each time, so that a revocation holds at once.
func (c *Console) holder(r *http.Request, keyID string, otherwise error) (tenant.Key, error) {
	if keyID == "" {
		return tenant.Key{}, otherwise
	}
	key, err := c.gate.DB.Key(keyID)
	middleware.Note(r, key)
	return key, err
}

// signIn trades a ticket or an operator's key for a session, so that the browser keeps no key.
func (c *Console) signIn(w http.ResponseWriter, r *http.Request) error {
	var body struct{ Ticket string }
	var key tenant.Key
	err := middleware.Read(w, r, &body, 1<<10, true)
	if err == nil && body.Ticket != "" {
		key, err = c.holder(r, c.tickets.spend(body.Ticket), errNoTicket)
	} else if err == nil {
		key, err = c.gate.Key(r, tenant.Operator)
	}
	if err != nil {
		w.Header().Set("Connection", "close")
		return err
	}
	c.gate.Log.Info("signed in to the console", "key", key.ID, "tenant", key.Tenant, "from", r.RemoteAddr)
	return middleware.Reply(w, http.StatusCreated, map[string]string{"token": c.sessions.issue(key.ID)})
}

func (c *Console) signOut(w http.ResponseWriter, r *http.Request, _ tenant.Key) error {
	c.sessions.spend(r.Header.Get(sessionHeader))
	return middleware.NoContent(w, nil)
}

func whoIs(w http.ResponseWriter, _ *http.Request, key tenant.Key) error {
	return middleware.Reply(w, http.StatusOK, key)
}
