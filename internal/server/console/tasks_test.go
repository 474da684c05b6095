package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// BenchmarkManyRecords first writes 100,000 of them, and an oldest one of 100,000 lines.
func BenchmarkManyRecords(b *testing.B) {
	const many = 100_000
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	home := b.TempDir()
	db, err := tenant.Open(home)
	check(err)
	defer db.Close()
	key, _, err := db.CreateKey("acme", tenant.Operator, "")
	check(err)
	store, err := audit.Open(home)
	check(err)
	var ids []string
	for commands := many / 2; len(ids) <= many; commands = 3 {
		log, err := store.Begin(audit.Task{Tier: "container"})
		check(err)
		for n := range commands {
			check(log.Record(audit.Command{N: n + 1, Argv: []string{"echo", fmt.Sprint(n)}}))
			check(log.Record(audit.Exit{Command: n + 1}))
		}
		check(log.Seal())
		check(db.SetRecordOwner(log.ID(), key.Tenant))
		ids = append(ids, log.ID())
	}
	c := New(&middleware.Gate{Fleet: fleet.New(fleet.Config{Options: sandbox.Options{Home: home}, DB: db})}, "http")
	token := c.sessions.issue(key.ID)
	for name, path := range map[string]string{"newest": "", "middle": "?before=" + ids[many/2], "task": "/" + ids[many/2], "long": "/" + ids[0]} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/api/tasks"+path, nil)
				r.Header.Set(sessionHeader, token)
				if c.ServeHTTP(w, middleware.WithLogFields(r, &middleware.LogFields{})); w.Code != http.StatusOK {
					b.Fatal(w.Body)
				}
			}
		})
	}
}
