package template

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
)

// A Host is what a build needs of the server.
type Host struct {
	// Base returns the state before the first step. release must be called.
	Base func() (_ *build.State, release func(), err error)
	// MaxDisk returns the tenant's limit on a sandbox's disk.
	MaxDisk func() (int64, error)
	// Start starts a sandbox in the given state.
	Start func(ctx context.Context, s *build.State, user string, env map[string]string) (Machine, error)
}

// StartBuild checks a definition, and returns a function that carries it out. That must be called, and stops if its ctx ends.
func (s *Store) StartBuild(b *Build, d Definition, host Host) (run func(context.Context), err error) {
	if b.Progress().Status != BuildWaiting {
		return nil, errStarted
	}
	if err := d.check(); err != nil {
		b.stop(err)
		return nil, err
	}
	state, release, err := host.Base()
	if err != nil {
		b.stop(err)
		return nil, err
	}
	if err := s.begin(b); err != nil {
		release()
		return nil, err
	}
	return func(ctx context.Context) {
		defer release()
		defer context.AfterFunc(ctx, func() { b.end(errors.New("the build's key was revoked")) })()
		err := s.runBuild(b, state, d, host)
		b.update(func(p *Progress) {
			if p.Status = BuildReady; err != nil {
				p.Status, p.Failure = BuildFailed, termsafe.Text(err.Error())
			}
		})
		s.log.Info("template built", "template", b.TemplateID, "build", b.ID, "tenant", b.template.Tenant, "status", b.Progress().Status)
	}, nil
}

var errStarted = errcode.Invalid.Errorf("the build has been started or stopped already; ask for another")

func (s *Store) begin(b *Build) (err error) {
	s.lock()
	defer s.mu.Unlock()
	if s.count(b.template.Tenant, func(t *Template) bool { return t.Latest() != nil && t.Latest().Progress().Status == BuildRunning }) >= maxBuilds {
		return errcode.OverQuota.Errorf("the tenant has %d builds under way", maxBuilds)
	}
	b.update(func(p *Progress) {
		if err = errStarted; p.Status == BuildWaiting {
			p.Status, err = BuildRunning, nil
		}
	})
	return err
}

// runBuild runs the steps, and publishes the result.
func (s *Store) runBuild(b *Build, state *build.State, d Definition, host Host) error {
	disk, err := host.MaxDisk()
	if err != nil {
		return err
	}
	space, err := s.workspace(b.template.Tenant, disk)
	if err != nil {
		return err
	}
	defer space.Close()
	builder := &build.Builder{Workspace: space, Log: b, Fresh: d.Force, MaxCopy: disk,
		Start: func(ctx context.Context, state *build.State) (*sandbox.Sandbox, func() error, error) {
			m, err := host.Start(ctx, state, "", nil)
			return m.Sandbox, m.Stop, err
		}}
	for i, step := range d.Steps {
		b.update(func(p *Progress) { p.Step = strconv.Itoa(i + 1) })
		fmt.Fprintf(b, "[%d/%d] %s %.200s\n", i+1, len(d.Steps), step.Type, step.Args[0])
		builder.Fresh = builder.Fresh || step.Force
		err = step.carryOut(b.life, builder, state)
		if err == nil {
			err = b.stopped()
		}
		if err != nil {
			return fmt.Errorf("step %d, %s: %w", i+1, step.Type, err)
		}
	}
	b.update(func(p *Progress) { p.Step = "finalize" })
	r := &Recipe{Build: b.ID, Image: state.Image, Digest: state.Digest, Env: state.Env, User: state.User, Dir: state.Dir, Start: d.StartCmd, Ready: d.ReadyCmd,
		CPUs: b.Limits.CPUs, Memory: b.Limits.Memory, Disk: state.Disk}
	// This also shows that the disk loads, and that the account and the folder are there.
	m, err := host.Start(b.life, state, state.User, Variables(state.Env))
	if err != nil {
		return err
	}
	if err = build.RunChecked(b.life, m.Sandbox, sandbox.Command{Args: shell(":"), Dir: state.Dir}); err == nil {
		err = r.tryStartUp(b.life, m, b)
	}
	_ = m.Stop() // the recipe needs nothing more of it
	if err != nil {
		return err
	}
	r.Built = time.Now().UTC()
	return s.publish(b, r)
}
