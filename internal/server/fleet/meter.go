package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
)

// A sandbox is measured this often while it is in use, and an hour's worth is kept.
const (
	sampleEvery = 5 * time.Second
	maxSamples  = 720
	// measureTimeout is for a measure that a save waits for.
	measureTimeout = time.Minute
)

// A Sample is a sandbox's load at one time.
type Sample struct {
	sandbox.Load
	Time time.Time
	// Busy is the part of its CPU limit that it has used since the last one, from 0 to 1.
	Busy float64
}

type meter struct {
	awake   bool
	samples []Sample
}

// wakeMeter must be called with b.mu held. An idle sandbox isn't woken to be measured.
func (b *Instance) wakeMeter() {
	if b.meter.awake {
		return
	}
	b.meter.awake = true
	time.AfterFunc(sampleEvery, func() {
		_, err := b.Samples(b.Life())
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.meter.awake = false; err == nil && b.requests+b.running > 0 && !b.closed.Load() {
			b.wakeMeter()
		}
	})
}

// Samples measures the sandbox, unless that was done in the last second, and returns the history.
func (b *Instance) Samples(ctx context.Context) ([]Sample, error) {
	newest := func() Sample {
		if n := len(b.meter.samples); n > 0 {
			return b.meter.samples[n-1]
		}
		return Sample{Time: b.since}
	}
	due := func() bool { return b.meter.samples == nil || time.Since(newest().Time) >= time.Second }
	b.mu.Lock()
	defer b.mu.Unlock()
	if due() && !b.closed.Load() && (!b.Freezer.Frozen() || b.meter.samples == nil) {
		b.mu.Unlock()
		load, err := b.Load(ctx)
		if b.mu.Lock(); err != nil {
			return nil, err
		}
		if last := newest(); due() {
			busy := float64(load.CPU-last.CPU) / float64(time.Since(last.Time)) / b.Policy.Limits.CPUs
			kept := b.meter.samples[max(0, len(b.meter.samples)+1-maxSamples):]
			b.meter.samples = append(kept, Sample{load, time.Now(), min(max(busy, 0), 1)}) //nolint:gocritic // the oldest goes
		}
	}
	return slices.Clone(b.meter.samples), nil
}

// LastSample returns the newest, if there is one. Unlike [Instance.Samples] it asks nothing of the sandbox.
func (b *Instance) LastSample() (Sample, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.meter.samples); n > 0 {
		return b.meter.samples[n-1], true
	}
	return Sample{}, false
}
