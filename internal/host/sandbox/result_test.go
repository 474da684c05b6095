package sandbox

import (
	"errors"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// The guest may report its kill before the stream of an ended sandbox is closed.
func TestAKillAtTheSandboxsEndGivesThatEndsReason(t *testing.T) {
	t.Parallel()
	killed := guestwire.Exit{Signal: 9, Killed: true}
	for name, c := range map[string]struct {
		end     error
		exit    guestwire.Exit
		reason  string
		status  int
		wantErr error
	}{
		"it lives on":           {nil, killed, Signal, 137, nil},
		"its lifetime is over":  {ErrLifetime, killed, Timeout, 124, nil},
		"it is closed":          {ErrClosed, killed, Lost, 125, ErrClosed},
		"the command had ended": {ErrClosed, guestwire.Exit{Code: 3}, Exited, 3, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := start(t, Options{}, func(guestwire.Op, *guestwire.Channel) {})
			p := &Process{s: s.commands, ctx: t.Context(), began: time.Now(), timeout: time.Hour}
			if c.end != nil {
				s.end(c.end)
			}
			if v := p.buildResult(&c.exit, nil); v.Reason != c.reason || v.ExitCode != c.status || !errors.Is(v.err, c.wantErr) {
				t.Errorf("got %+v, %v", v.Result, v.err)
			}
		})
	}
}
