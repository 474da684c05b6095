package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/base/version"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

var (
	errLifetime = errors.New("the sandbox reached the end of its lifetime")
	errOuterCap = errors.New("the sandbox reached its outer memory cap")
	errDeaf     = errors.New("the sandbox did not stop when told to, so berm ended it")
)

// grace is how long the guest has to obey, before its sandbox is ended.
const grace = 5 * time.Second

// A Sandbox is a claimed sandbox and its record. It is safe for concurrent use.
type Sandbox struct {
	Copier
	machine  *machine
	launcher *launcher
	network  *egress.Network // nil if the sandbox has no network device
	log      *audit.Log
	plan     *plan.Plan
	limits   policy.Limits
	user     string
	began    time.Time
	commands atomic.Int64
	running  sync.Map  // its processes
	expires  time.Time // by the clock of [Sandbox.now]
	stopped  stopwatch
	activity activity

	freezing sync.Mutex   // held through a freeze, a thaw, a pause, a resume or a snapshot
	unfreeze func() error // nil unless it is frozen
	paused   bool
	halted   bool // by Freeze
	stopping sync.Mutex
	stops    int // how many need the workload stopped

	volumes []*attachment
	storing sync.Mutex // held while they are stored

	// These are for its snapshots.
	home    string
	mounts  []string
	online  bool
	runtime func() string
	// inherited says that its machine has used the CPU for others than it.
	inherited bool

	// life ends with the sandbox, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc
	gone chan struct{} // closed when no process is left
	// offline is closed before gone, when the network has no more to record.
	offline chan struct{}

	// Each holds a place for an operation that is under way.
	fileOps, ports chan struct{}

	mu      sync.Mutex
	inbound map[int]int    // connections, by port
	busy    sync.WaitGroup // operations that have more to record
	peak    audit.Usage    // by the guest's account, for a tier that can't measure

	closeOnce  sync.Once
	destroyErr error
	closeErr   error
}

// Start plans a task and starts its sandbox. ctx bounds the start alone.
func Start(ctx context.Context, o Options) (*Sandbox, error) {
	t, err := prepare(o)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{plan: t.provenPlan(ctx), limits: t.Policy.Limits, user: cmp.Or(t.User, image.User),
		gone: make(chan struct{}), offline: make(chan struct{}), fileOps: make(chan struct{}, maxFileOps), ports: make(chan struct{}, maxPorts)}
	s.home, s.mounts, s.online, t.live = t.Home, t.request.Mounts, t.online(), t.livePaths(s.plan.Tier)
	if r, ok := t.tiers[s.plan.Tier].(tier.Restorer); ok {
		s.runtime = r.Runtime
	}
	s.Copier = hostcopy.NewCopier(s, t.private.Private, s.limits.Disk)
	if awaited := s.plan.Awaits(); awaited != nil {
		return nil, fmt.Errorf("%w: %s", tier.ErrAway, awaited.Detail)
	} else if err := s.plan.Refusal(); err != nil {
		return nil, err
	}
	if t.Admit != nil {
		if err := t.Admit(s.plan); err != nil {
			return nil, err
		}
	}
	var legacy *egress.Legacy
	if t.From != nil {
		legacy = t.From.Network
	}
	network, err := egress.Prepare(ctx, egress.Options{Home: t.Home, Policy: t.Policy, Approve: t.Approve, Stderr: t.Progress, Purse: t.Purse, Legacy: legacy})
	if err != nil {
		return nil, err
	}
	im, err := t.openImage(ctx, s.plan)
	if err != nil {
		return nil, err
	}
	defer func() {
		if s.life == nil {
			if im.Close(); s.machine != nil {
				s.machine.image.Close()
				_ = detachAll(s.machine.volumes) // nothing has run that could have changed them
			}
			s.launcher.close()
		}
	}()
	spec := tier.Spec{Image: im, Limits: s.limits, Mounts: t.Mounts, GPU: t.gpu, Savable: t.Pool != nil}
	if s.launcher, err = t.newLauncher(ctx, s.plan.Tier); err != nil {
		return nil, err
	} else if s.launcher != nil {
		// First, so that no link in a mount of the user's can steer them.
		spec.Mounts = slices.Concat(s.launcher.mounts, t.Mounts)
	}

	// A boot runs nothing of the task's, so the record can be opened meanwhile.
	s.began = time.Now()
	opened := make(chan error, 1)
	var entropy string
	go func() {
		entropy = rand.Text()
		opened <- s.openRecord(t, im)
	}()
	s.machine, err = t.obtain(ctx, s.plan, spec)
	if recordErr := <-opened; recordErr != nil {
		if err == nil {
			recordErr = errors.Join(recordErr, s.machine.Destroy())
		}
		return nil, recordErr
	}
	if err == nil {
		s.inherited = s.machine.claimed
		var furnishing *egress.Furnishing
		if err = s.recordPlace(); err == nil {
			furnishing, err = s.connect(ctx, network, s.online)
		}
		if err == nil {
			err = s.claim(ctx, t, entropy, furnishing)
		} else {
			err = errors.Join(err, s.machine.Destroy())
		}
	}
	if err != nil {
		network.Close()
		err = fmt.Errorf("can't start a sandbox on the %s tier: %w", s.plan.Tier, err)
		return nil, errors.Join(s.fail(err), s.log.Seal())
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.expires = time.Now().Add(time.Duration(s.limits.Lifetime))
	go s.live(t.CallerExpires)
	if h, ok := s.machine.Instance.(tier.Hanger); ok {
		go s.takePulse(h.MayHang())
	}
	return s, nil
}

// claim gives the machine to the task, with its volumes. A claim lets a snapshot's workload go on, so that gets them first.
func (s *Sandbox) claim(ctx context.Context, t *task, entropy string, f *egress.Furnishing) error {
	if t.warmly() {
		if err := s.takeVolumes(ctx, t); err != nil {
			return err
		}
	}
	if err := s.machine.claim(ctx, s.ID(), entropy, s.limits, f); err != nil || t.warmly() {
		return err
	}
	return s.takeVolumes(ctx, t)
}

func (s *Sandbox) openRecord(t *task, im *image.Image) error {
	store, err := audit.Open(t.Home)
	if err != nil {
		return err
	}
	s.log, err = store.Begin(audit.Task{
		Version: version.String(), Policy: t.Policy, Plan: s.plan, Tier: string(s.plan.Tier), Emulated: s.plan.Emulated,
		AcceptedRisk: s.plan.AcceptedRisk, Mounts: t.request.Mounts, Notices: s.plan.Weaker,
		Reasons: s.plan.Reasons, Image: im.Name, ImageDigest: im.Digest, Disk: t.Disk,
	})
	if err != nil {
		return err
	}
	if err = s.launcher.record(s.log); err == nil && t.From != nil {
		err = s.log.Record(audit.Origin{Parent: t.From.Parent, Snapshot: filepath.Base(t.From.Dir), Memory: t.warmly()})
	}
	if err != nil {
		return errors.Join(s.fail(err), s.log.Seal())
	}
	return nil
}

func (s *Sandbox) recordPlace() error {
	remote, ok := s.machine.Instance.(tier.Remote)
	if !ok {
		return nil
	}
	pod, node := remote.Place()
	return s.log.Record(audit.Pod{Name: pod, Node: node, ImageDigest: s.machine.image.Digest})
}

// ID names the sandbox and its record.
func (s *Sandbox) ID() string { return s.log.ID() }

// Home is the state folder that has its record.
func (s *Sandbox) Home() string { return s.home }

// Env returns the variables that berm gives each command, beside the image's.
func (s *Sandbox) Env() []string { return s.machine.env }

// Plan is the plan that the sandbox was started on.
func (s *Sandbox) Plan() *plan.Plan { return s.plan }

// Life ends when the sandbox does, and its cause says why. Close must still be called.
func (s *Sandbox) Life() context.Context { return s.life }

// Crashed reports whether the sandbox has ended with nobody having asked for that.
func (s *Sandbox) Crashed() bool {
	why := context.Cause(s.life)
	return errors.Is(why, guestwire.ErrLost) || errors.Is(why, errOuterCap) || errors.Is(why, errDeaf)
}

// Record adds an event of the caller's to the sandbox's record.
func (s *Sandbox) Record(e audit.Event) error {
	if err := s.begin(); err != nil {
		return err
	}
	defer s.busy.Done()
	return s.log.Record(e)
}

// live waits for the first reason to end the sandbox, and destroys it.
func (s *Sandbox) live(callerExpires bool) {
	if !callerExpires {
		defer s.at(s.expires, s.Expire)()
	}
	select {
	case <-s.life.Done():
	case <-s.machine.conn.Done():
		s.end(s.whyLost())
	}
	if s.network != nil {
		s.network.Close()
	}
	close(s.offline)
	s.machine.conn.Close()
	s.destroyErr = errors.Join(s.machine.Destroy(), detachAll(s.machine.volumes))
	s.machine.image.Close()
	s.launcher.close()
	close(s.gone)
}

func (s *Sandbox) whyLost() error {
	if why := s.machine.Explain(); why != nil {
		return fmt.Errorf("%w: %w", guestwire.ErrLost, why)
	}
	if s.machine.Usage().OOMKills > 0 {
		return errOuterCap
	}
	return s.machine.conn.Err()
}

// cause turns an error of the stream into the reason why the sandbox ended.
func (s *Sandbox) cause(err error) error {
	if !errors.Is(err, guestwire.ErrLost) {
		return untrusted{err}
	}
	// Whoever closed it chooses whether to wait for its processes.
	if <-s.life.Done(); !errors.Is(context.Cause(s.life), ErrClosed) {
		<-s.gone
	}
	return context.Cause(s.life)
}

// begin admits an operation, which must call s.busy.Done after its last record.
func (s *Sandbox) begin() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(s.life); err != nil {
		return err
	}
	s.busy.Add(1)
	return nil
}

// fail records err, and returns it.
func (s *Sandbox) fail(err error) error {
	_ = s.log.Record(audit.Failure{Message: err.Error()}) // a broken log shows when it is sealed
	return err
}

// Close kills whatever still runs, and seals the record.
func (s *Sandbox) Close() error { return s.CloseBecause("") }

// CloseBecause is like Close, with a reason for the record and for those who still use the sandbox.
func (s *Sandbox) CloseBecause(why string) error {
	return errors.Join(s.Seal(why), s.AwaitGone())
}

// AwaitGone waits until a sandbox that has ended has no process left, and its live volumes are on the disk.
func (s *Sandbox) AwaitGone() error {
	<-s.gone
	return s.destroyErr
}

// Seal is like CloseBecause, but doesn't wait for the last of the sandbox to go.
func (s *Sandbox) Seal(why string) error {
	s.closeOnce.Do(func() {
		cause := ErrClosed
		if why != "" {
			cause = fmt.Errorf("%w, because %s", ErrClosed, why)
		}
		s.mu.Lock()
		s.end(cause)
		s.mu.Unlock()
		s.busy.Wait()
		<-s.offline

		reason := cmp.Or(why, "closed")
		if cause := context.Cause(s.life); !errors.Is(cause, ErrClosed) {
			reason = cause.Error()
		}
		u := s.machine.Usage()
		err := s.log.Record(audit.End{Reason: reason, Usage: audit.Usage{
			WallMS:          time.Since(s.began).Milliseconds(),
			CPUMS:           cmp.Or(u.CPU.Milliseconds(), s.peak.CPUMS),
			PeakMemoryBytes: max(u.PeakMemory, s.peak.PeakMemoryBytes),
		}})
		s.closeErr = cmp.Or(err, s.log.Seal())
	})
	return s.closeErr
}
