package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/egress"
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

// openImage returns the plan's image, which it pulls if need be.
func (t *task) openImage(ctx context.Context, p *plan.Plan) (*image.Image, error) {
	im, err := image.Open(ctx, t.Home, p.Image, t.Progress)
	if err == nil && p.Tier == plan.WASM && im.Name == image.HostName {
		return image.Empty(), nil
	}
	if err == nil && p.Tier == plan.MicroVM { // here it can show its progress, and take its time
		if _, err = im.Disk(ctx, t.Progress); err != nil {
			im.Close()
		}
	}
	if err == nil && !im.Whole {
		err = t.private.checkImage(im)
	}
	return im, err
}

func (t *task) boot(ctx context.Context, on plan.Tier, spec tier.Spec) (*machine, error) {
	limit := startTimeout
	if on == plan.MicroVM && len(spec.Mounts) > 0 { // they are copied
		limit = time.Hour
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	instance, err := t.tiers[on].Boot(ctx, spec)
	if err != nil {
		return nil, err
	}
	m := &machine{Instance: instance, image: spec.Image}
	return m, m.step(ctx, startTimeout, func() (err error) {
		m.conn, err = wire.Dial(instance.Stream())
		return err
	})
}

// claim gives the machine to a task, with fresh entropy for its kernel.
func (m *machine) claim(ctx context.Context, id, entropy string, l policy.Limits, f *egress.Furnishing) error {
	return m.step(ctx, startTimeout, func() error {
		return m.conn.Call(wire.OpClaim, &wire.Claim{
			Env: slices.Concat(m.image.Env, f.Env, []string{"BERM_SANDBOX_ID=" + id}), Files: f.Files,
			Memory: int64(l.Memory), Pids: l.Pids,
			Time: time.Now().UnixNano(), Entropy: entropy,
		})
	})
}

// step runs a step of the start. If that fails, it destroys the machine.
func (m *machine) step(ctx context.Context, limit time.Duration, do func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the sandbox did not answer in %s", policy.Duration(limit)))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { m.Stream().Close() })
	err := do()
	switch {
	case !stop():
		err = context.Cause(ctx)
	case err == nil:
		return nil
	case !errors.As(err, new(unfit)):
		err = cmp.Or[error](m.Explain(), untrusted{err})
	}
	return errors.Join(err, m.Destroy())
}

// bootOwn starts a machine for berm's own use. It has no task, and so no record.
func (t *task) bootOwn(ctx context.Context, on plan.Tier, spec tier.Spec) (*machine, error) {
	m, err := t.boot(ctx, on, spec)
	if err != nil {
		return nil, err
	}
	return m, m.claim(ctx, "berm", rand.Text(), spec.Limits, &egress.Furnishing{})
}

// runOwn runs the one command of such a machine, which must succeed.
func (m *machine) runOwn(stdin io.Reader, args ...string) error {
	ch, err := m.conn.Open(wire.OpExec, &wire.Exec{ID: 1, Argv: args, User: image.User, Dir: image.Home})
	if err != nil {
		return err
	}
	defer ch.Close()
	go func() {
		if copyAll(ch, stdin) == nil { // else the command finds it short, and says so
			_ = ch.Send(wire.KindEnd, nil)
		}
	}()
	const maxSaid = 4096
	var said []byte
	kind, data, err := ch.Recv()
	for ; err == nil && kind != wire.KindMessage; kind, data, err = ch.Recv() {
		said = append(said, data[:min(len(data), maxSaid-len(said))]...)
	}
	var exit wire.Exit
	if err == nil {
		err = wire.Decode(data, &exit)
	}
	text := strings.TrimPrefix(strings.TrimSpace(string(said)), "berm: ")
	switch {
	case err != nil || exit.Code == 0 && exit.Signal == 0:
		return err
	case exit.OverMemory:
		return errors.New("it ran out of memory")
	case exit.Code == StatusNotExecutable:
		return unfit{errors.New(plain.Text(text))}
	}
	return fmt.Errorf("`%s` failed in the sandbox, with status %d and signal %d: %s", args[0], exit.Code, exit.Signal, text)
}

// untrusted marks an error whose text may come from the guest, and escapes it.
type untrusted struct{ error }

func (u untrusted) Error() string { return plain.Line(u.error.Error()) }
func (u untrusted) Unwrap() error { return u.error }
