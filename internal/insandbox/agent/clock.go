package agent

import (
	"slices"
	"sync"
	"time"
)

// A span is a stretch of the wall clock, in Unix nanoseconds.
type span struct{ from, to int64 }

// A clockLog has the times that the wall clock has shown since the guest began, and so those that
// a changed file can have. The clock may be set in either direction, by the host or by a VM's root.
type clockLog struct {
	mu    sync.Mutex
	spans []span
	// The last reading, of both clocks.
	wall      int64
	monotonic time.Duration
}

// began is before the sandbox's disk had anything on it.
var (
	began = time.Now()
	clock = clockLog{wall: began.UnixNano()}
)

// read must be called often while files may be changing: a clock that is set and set again between two readings goes unseen.
func (l *clockLog) read() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.note(now.UnixNano(), now.Sub(began))
}

// note allows for a step at any moment since the last reading.
func (l *clockLog) note(wall int64, monotonic time.Duration) {
	passed := int64(monotonic - l.monotonic)
	l.add(span{l.wall, l.wall + passed})
	l.add(span{wall - passed, wall})
	l.wall, l.monotonic = wall, monotonic
}

func (l *clockLog) add(s span) {
	const most = 64 // beyond it, spans merge, which only saves more than is needed
	for i, known := range l.spans {
		if s.from <= known.to+int64(tick) && known.from <= s.to+int64(tick) || i == most {
			l.spans[i] = span{min(s.from, known.from), max(s.to, known.to)}
			return
		}
	}
	l.spans = append(l.spans, s)
}

// shown reports whether the clock has shown a time in a span, up to now.
func (l *clockLog) shown(s span) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.spans, func(known span) bool { return s.to >= known.from && s.from <= known.to })
}
