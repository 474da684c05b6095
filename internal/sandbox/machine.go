package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/wire"
)

// startTimeout bounds a boot, and a claim.
const startTimeout = time.Minute

// A machine is a booted sandbox. Until it is claimed it belongs to no task and
// has run no command, so it could wait in a pool.
type machine struct {
	tier.Instance
	conn  *wire.Conn
	image *image.Image
}

func (t *task) boot(ctx context.Context, on plan.Tier) (*machine, error) {
	im, err := image.Host()
	if err == nil {
		err = t.private.checkImage(im)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	instance, err := t.tiers[on].Boot(ctx, tier.Spec{Image: im, Limits: t.Policy.Limits, Mounts: t.Mounts})
	if err != nil {
		return nil, err
	}
	m := &machine{Instance: instance, image: im}
	return m, m.step(ctx, func() (err error) {
		m.conn, err = wire.Dial(instance.Stream())
		return err
	})
}

// claim gives the machine to a task, with fresh entropy for its kernel.
func (m *machine) claim(ctx context.Context, id, entropy string, l policy.Limits) error {
	return m.step(ctx, func() error {
		return m.conn.Call(wire.OpClaim, &wire.Claim{
			Env:    append(slices.Clone(m.image.Env), "BERM_SANDBOX_ID="+id),
			Memory: int64(l.Memory), Pids: l.Pids,
			Time: time.Now().UnixNano(), Entropy: entropy,
		})
	})
}

// step runs a step of the start. If that fails, it destroys the machine.
func (m *machine) step(ctx context.Context, do func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("berm-guest did not answer"))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { m.Stream().Close() })
	err := do()
	switch {
	case !stop():
		err = context.Cause(ctx)
	case err == nil:
		return nil
	default:
		err = cmp.Or[error](m.Explain(), untrusted{err})
	}
	return errors.Join(err, m.Destroy())
}

// probe runs a command of berm's own on an offered tier, and withdraws the offer
// if that fails.
func (t *task) probe(ctx context.Context, offer *plan.Offer) {
	m, err := t.boot(ctx, offer.Tier)
	if err == nil {
		err = m.claim(ctx, "probe", rand.Text(), t.Policy.Limits)
	}
	if err == nil {
		err = m.step(ctx, m.runTrue)
	}
	if err == nil {
		err = m.Destroy()
	}
	if err != nil {
		detail, remedy, _ := strings.Cut(err.Error(), "\n  ")
		*offer = plan.Offer{Tier: offer.Tier, Supports: offer.Supports, Detail: detail, Remedy: strings.ReplaceAll(remedy, "\n  ", "\n")}
	}
}

func (m *machine) runTrue() error {
	ch, err := m.conn.Open(wire.OpExec, &wire.Exec{ID: 1, Argv: []string{"true"}, User: image.User, Dir: image.Home})
	if err != nil {
		return err
	}
	defer ch.Close()
	var exit wire.Exit
	if err := ch.RecvMessage(&exit); err != nil {
		return err
	}
	if exit.Code != 0 || exit.Signal != 0 {
		return fmt.Errorf("`true` failed in the sandbox, with status %d and signal %d", exit.Code, exit.Signal)
	}
	return nil
}

// untrusted marks an error whose text may come from the guest, and escapes it.
type untrusted struct{ error }

func (u untrusted) Error() string { return plain.Line(u.error.Error()) }
func (u untrusted) Unwrap() error { return u.error }
