package template

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/policy"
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

// A Build is one attempt at a template. It is kept only in memory.
type Build struct {
	ID, TemplateID string
	template       *Template
	Limits         policy.Limits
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

// NewBuild makes a build that waits for its definition, and its template if that is new. An earlier build stops.
// The caller has checked the name.
func (s *Store) NewBuild(key tenant.Key, name string, limits policy.Limits) (*Build, error) {
	s.lock()
	defer s.mu.Unlock()
	t, err := s.find(key, name)
	if err != nil {
		if s.count(key.Tenant, func(*Template) bool { return true }) >= maxTemplates {
			return nil, errcode.Forbidden.Errorf("the tenant has %d templates, which is the most that it may; delete one", maxTemplates)
		}
		t = &Template{Version: templateVersion, ID: strings.ToLower(rand.Text()[:20]), Name: name, Tenant: key.Tenant, Created: time.Now().UTC()}
		s.all = append(s.all, t)
	}
	id := make([]byte, 16)
	rand.Read(id)
	b := &Build{ID: fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), TemplateID: t.ID, template: t, Limits: limits,
		progress: Progress{Status: BuildWaiting, Step: "base"}}
	b.life, b.end = context.WithCancelCause(context.Background())
	t.Latest().stop(errors.New("a newer build of the template was asked for"))
	t.recent = append(slices.Clone(t.recent[max(0, len(t.recent)+1-keptBuilds):]), b)
	t.Builds++
	return b, nil
}

// count needs the lock.
func (s *Store) count(owner string, which func(*Template) bool) (n int) {
	for _, t := range s.all {
		if t.Tenant == owner && which(t) {
			n++
		}
	}
	return n
}

// Build returns a recent one of a template that a key may see.
func (s *Store) Build(key tenant.Key, template, id string) (*Build, error) {
	t, err := s.Get(key, template)
	if i := slices.IndexFunc(t.recent, func(b *Build) bool { return b.ID == id }); i >= 0 {
		return t.recent[i], nil
	} else if err == nil && t.Recipe != nil && t.Recipe.Build == id { // its log has gone
		return &Build{ID: id, TemplateID: t.ID, progress: Progress{Status: BuildReady}}, nil
	}
	return nil, cmp.Or(err, errcode.NotFound.Errorf("the template has no recent build %.64q", id))
}
