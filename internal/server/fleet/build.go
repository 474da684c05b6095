package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

const (
	maxBuilds  = 4 // that run at once, for a tenant
	keptBuilds = 2 // of a template, with their logs
	maxSteps   = 200
	maxLog     = 256 << 10 // bytes, for a build
)

// A build's states, in E2B's words.
const (
	BuildWaiting = "waiting"
	BuildRunning = "building"
	BuildReady   = "ready"
	BuildFailed  = "error"
)

// A Definition is a template as E2B's SDKs send it.
type Definition struct {
	FromImage, FromTemplate string
	Force                   bool
	Steps                   []Step
	StartCmd, ReadyCmd      string
}

// A Step is RUN COMMAND [USER], COPY SOURCE DEST [OWNER [MODE]], ENV NAME VALUE..., WORKDIR PATH or USER NAME.
type Step struct {
	Type      string
	Args      []string
	FilesHash string
	Force     bool
}

// A Build is one attempt at a template. It is kept only in memory.
type Build struct {
	ID, TemplateID string
	template       *Template
	limits         policy.Limits
	life           context.Context
	end            context.CancelCauseFunc

	mu       sync.Mutex
	progress Progress
	logged   int
	line     []byte // of output, not yet ended
}

// Progress is how a build stands.
type Progress struct {
	Status string
	// Step is "base", a step's number from 1, or "finalize". Failure says what went wrong there.
	Step, Failure string
	Log           []LogLine
}

// A LogLine has text that is safe to print.
type LogLine struct {
	Time       time.Time
	Step, Text string
}

// Progress returns that, with a log that the caller must not change.
func (b *Build) Progress() Progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.progress
}

// Write takes a step's output.
func (b *Build) Write(p []byte) (int, error) {
	const longest, overhead = 2000, 64
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := 0; i < len(p) && b.logged < maxLog; i++ {
		if p[i] != '\n' && p[i] != '\r' {
			if b.line = append(b.line, p[i]); len(b.line) < longest {
				continue
			}
		}
		if text := termsafe.Text(string(b.line)); text != "" {
			if b.logged += len(text) + overhead; b.logged >= maxLog {
				text = "The log ends here. Each step's record has the rest."
			}
			b.progress.Log, b.line = append(b.progress.Log, LogLine{time.Now().UTC(), b.progress.Step, text}), b.line[:0]
		}
	}
	return len(p), nil
}

func (b *Build) update(change func(*Progress)) {
	fmt.Fprintln(b) // ends the last line
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.progress)
}

func (b *Build) stopped() error { return context.Cause(b.life) }

// stop takes nil too.
func (b *Build) stop(why error) {
	if b == nil {
		return
	}
	b.end(why)
	b.update(func(p *Progress) {
		if p.Status == BuildWaiting {
			p.Status, p.Failure = BuildFailed, why.Error()
		}
	})
}

var templateName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,63}$`)

// NewBuild makes a build that waits for its definition, and its template if that is new. An earlier build stops.
func (f *Fleet) NewBuild(key tenant.Key, name string, limits policy.Limits) (*Build, error) {
	name = strings.ToLower(name)
	if !templateName.MatchString(name) || name == BaseTemplate || name == InterpreterTemplate {
		return nil, Invalid("a template's name has up to 64 letters, digits, dots, dashes and underscores, and is neither %s nor %s; %.100q won't do",
			BaseTemplate, InterpreterTemplate, name)
	}
	if dir, _ := f.findSnapshot(key.Tenant, name); dir != "" || strings.HasPrefix(name, snapshotPrefix) {
		return nil, conflict("a snapshot has the name %s, or could have: choose another, or delete the snapshot", name)
	}
	if _, _, _, err := f.narrow(key, &Request{Limits: limits}); err != nil {
		return nil, err
	}
	s := f.shelf()
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.find(key, name)
	if err != nil {
		if s.count(key.Tenant, func(*Template) bool { return true }) >= maxTemplates {
			return nil, netrules.Exceeds("the tenant has %d templates, which is the most that it may; delete one", maxTemplates)
		}
		t = &Template{Version: templateVersion, ID: strings.ToLower(rand.Text()[:20]), Name: name, Tenant: key.Tenant, Created: time.Now().UTC()}
		s.all = append(s.all, t)
	}
	id := make([]byte, 16)
	rand.Read(id)
	b := &Build{ID: fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), TemplateID: t.ID, template: t, limits: limits,
		progress: Progress{Status: BuildWaiting, Step: "base"}}
	b.life, b.end = context.WithCancelCause(context.Background())
	t.Latest().stop(errors.New("a newer build of the template was asked for"))
	t.recent = append(slices.Clone(t.recent[max(0, len(t.recent)+1-keptBuilds):]), b)
	t.Builds++
	return b, nil
}

// count needs the lock.
func (s *shelf) count(owner string, which func(*Template) bool) (n int) {
	for _, t := range s.all {
		if t.Tenant == owner && which(t) {
			n++
		}
	}
	return n
}

// Build returns a recent one of a template that a key may see.
func (f *Fleet) Build(key tenant.Key, template, id string) (*Build, error) {
	t, err := f.Template(key, template)
	if i := slices.IndexFunc(t.recent, func(b *Build) bool { return b.ID == id }); i >= 0 {
		return t.recent[i], nil
	} else if err == nil && t.Recipe != nil && t.Recipe.Build == id { // its log has gone
		return &Build{ID: id, TemplateID: t.ID, progress: Progress{Status: BuildReady}}, nil
	}
	return nil, cmp.Or(err, Missing("the template has no recent build %.64q", id))
}

// StartBuild checks a definition, and returns what carries it out. That must be called, and stops if its ctx ends.
func (f *Fleet) StartBuild(key tenant.Key, b *Build, d Definition) (run func(context.Context), err error) {
	if b.Progress().Status != BuildWaiting {
		return nil, errStarted
	}
	if err := d.check(); err != nil {
		b.stop(err)
		return nil, err
	}
	state, release, err := f.startingPoint(key, d)
	if err != nil {
		b.stop(err)
		return nil, err
	}
	if err := f.shelf().begin(b); err != nil {
		release()
		return nil, err
	}
	return func(ctx context.Context) {
		defer release()
		defer context.AfterFunc(ctx, func() { b.end(errors.New("the build's key was revoked")) })()
		err := f.carryOut(key, b, state, d)
		b.update(func(p *Progress) {
			if p.Status = BuildReady; err != nil {
				p.Status, p.Failure = BuildFailed, termsafe.Text(err.Error())
			}
		})
		f.Log.Info("template built", "template", b.TemplateID, "build", b.ID, "tenant", key.Tenant, "status", b.Progress().Status)
	}, nil
}

var errStarted = Invalid("the build has been started or stopped already; ask for another")

func (s *shelf) begin(b *Build) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count(b.template.Tenant, func(t *Template) bool { return t.Latest() != nil && t.Latest().Progress().Status == BuildRunning }) >= maxBuilds {
		return Busy{fmt.Sprintf("the tenant has %d builds under way", maxBuilds), true}
	}
	b.update(func(p *Progress) {
		if err = errStarted; p.Status == BuildWaiting {
			p.Status, err = BuildRunning, nil
		}
	})
	return err
}

func (d Definition) check() error {
	if len(d.Steps) > maxSteps {
		return Invalid("a template has at most %d steps", maxSteps)
	}
	for i, s := range d.Steps {
		least, known := map[string]int{"RUN": 1, "COPY": 2, "ENV": 2, "WORKDIR": 1, "USER": 1}[s.Type]
		switch {
		case !known:
			return Invalid("step %d is %.40q, and berm knows RUN, COPY, ENV, WORKDIR and USER", i+1, s.Type)
		case len(s.Args) < least || s.Args[0] == "" || s.Type == "ENV" && len(s.Args)%2 != 0:
			return Invalid("step %d, %s, lacks an argument", i+1, s.Type)
		case s.Type == "COPY" && !filesHash.MatchString(s.FilesHash):
			return Invalid("step %d, COPY, lacks the hash of its files", i+1)
		}
	}
	return nil
}

func (f *Fleet) carryOut(key tenant.Key, b *Build, s *build.State, d Definition) error {
	space, disk, err := f.workspace(key)
	if err != nil {
		return err
	}
	defer space.Close()
	// Each step's sandbox is one of the tenant's like any other, under its ceiling and quota.
	start := func(ctx context.Context, s *build.State, user string, env map[string]string) (*Box, error) {
		return f.create(ctx, key, Request{Template: b.TemplateID, Limits: b.limits, User: user, Env: env, Ports: Ports{Public: new(false)},
			Metadata: map[string]string{"berm.build": b.ID}, Fleeting: true, recipe: &Recipe{Image: s.Image, Digest: s.Digest, disk: s.Disk}})
	}
	const over = "its step of a build was over"
	builder := &build.Builder{Workspace: space, Log: b, Fresh: d.Force, MaxCopy: disk,
		Start: func(ctx context.Context, s *build.State) (*sandbox.Sandbox, func() error, error) {
			box, err := start(ctx, s, "", nil)
			if err != nil {
				return nil, nil, err
			}
			return box.Sandbox, func() error { box.Kill(over); return box.Close() }, nil
		}}
	for i, step := range d.Steps {
		b.update(func(p *Progress) { p.Step = strconv.Itoa(i + 1) })
		fmt.Fprintf(b, "[%d/%d] %s %.200s\n", i+1, len(d.Steps), step.Type, step.Args[0])
		builder.Fresh = builder.Fresh || step.Force
		if err := cmp.Or(step.carryOut(b.life, builder, s), b.stopped()); err != nil {
			return fmt.Errorf("step %d, %s: %w", i+1, step.Type, err)
		}
	}
	b.update(func(p *Progress) { p.Step = "finalize" })
	r := &Recipe{Build: b.ID, Image: s.Image, Digest: s.Digest, Env: s.Env, User: s.User, Dir: s.Dir, Start: d.StartCmd, Ready: d.ReadyCmd,
		CPUs: b.limits.CPUs, Memory: b.limits.Memory, disk: s.Disk}
	// This also shows that the disk loads, and that the account and the folder are there.
	box, err := start(b.life, s, s.User, byName(s.Env))
	if err != nil {
		return err
	}
	if err = build.Succeed(b.life, box.Sandbox, sandbox.Command{Args: shell(":"), Dir: s.Dir}); err == nil {
		err = box.tryStartUp(b.life, r, b)
	}
	if box.Kill(over); err != nil {
		return err
	}
	r.Built = time.Now().UTC()
	return f.shelf().publish(b, r)
}
