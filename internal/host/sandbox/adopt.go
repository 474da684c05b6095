package sandbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A Carried is a command that was running before its sandbox was claimed: in a snapshot, or in a pool.
type Carried struct {
	// ID is the guest's for it.
	ID          int           `json:"id"`
	Args        []string      `json:"args"`
	User        string        `json:"user"`
	Dir         string        `json:"dir"`
	TTY         bool          `json:"tty,omitempty"`
	OneOutput   bool          `json:"one_output,omitempty"`
	Interpreter bool          `json:"interpreter,omitempty"`
	Left        time.Duration `json:"left"`
}

// Handle names the command in a snapshot, for [Sandbox.Adopt].
func (p *Process) Handle() int { return p.about.ID }

func (p *Process) carried() Carried {
	c := p.about
	c.Left = max(p.deadline.Sub(p.s.now()), time.Millisecond)
	return c
}

// Adopt takes up a command that the sandbox came with, from where its output had got to. Of c, only the streams are used.
// It returns nil if there is no such command.
func (s *Sandbox) Adopt(handle int, c Command) (*Process, error) {
	s.mu.Lock()
	i := slices.IndexFunc(s.machine.carried, func(c Carried) bool { return c.ID == handle })
	if i < 0 {
		s.mu.Unlock()
		return nil, nil //nolint:nilnil // as its comment says
	}
	about := s.machine.carried[i]
	s.machine.carried = slices.Delete(slices.Clone(s.machine.carried), i, i+1)
	s.mu.Unlock()
	c.Timeout = about.Left
	return s.launch(context.Background(), c, about, func(*Process) (*guestwire.Channel, error) {
		ch, err := s.machine.conn.Open(guestwire.OpAttach, &guestwire.Attach{ID: handle, Stdout: -1, Stderr: -1})
		if err != nil {
			err = fmt.Errorf("taking up a command: %w", err)
		}
		return ch, err
	})
}

func (c Carried) event(n int, env []string, timeout time.Duration) audit.Command {
	return audit.Command{N: n, Argv: c.Args, User: c.User, Dir: c.Dir, TTY: c.TTY, TimeoutMS: timeout.Milliseconds(), EnvNames: envNames(env)}
}
