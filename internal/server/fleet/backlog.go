package fleet

import (
	"bytes"
	"slices"
	"sync"
)

// maxBacklog is how much of a job's output waits for a listener. While one is attached,
// the job waits for it beyond that. With none, the oldest is dropped.
const (
	maxBacklog = 1 << 20
	chunkCost  = 64
)

// A Chunk is some of a job's output.
type Chunk struct {
	Data   []byte `json:"data"`
	Stderr bool   `json:"stderr,omitempty"`
}

type backlog struct {
	mu        sync.Mutex
	changed   chan struct{} // if not nil, it is closed at the next change
	chunks    []Chunk
	first     int // the number of chunks[0]
	size      int
	furthest  int // that a listener has got to
	listeners map[*Listener]bool
	ended     bool
}

// next and wake must be called with mu held.
func (b *backlog) next() <-chan struct{} {
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

func (b *backlog) wake() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// trim drops what every listener has had, and with none what is over the limit.
func (b *backlog) trim() {
	needed := b.furthest
	for l := range b.listeners {
		needed = min(needed, l.at)
	}
	for len(b.chunks) > 0 && (b.first < needed || len(b.listeners) == 0 && b.size > maxBacklog) {
		b.size -= len(b.chunks[0].Data) + chunkCost
		b.chunks[0] = Chunk{}
		b.chunks, b.first = b.chunks[1:], b.first+1
	}
}

type backlogWriter struct {
	*backlog
	stderr bool
}

func (b backlogWriter) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.size > maxBacklog && len(b.listeners) > 0 && !b.ended {
		changed := b.next()
		b.mu.Unlock()
		<-changed
		b.mu.Lock()
	}
	// Many small writes join a chunk that nobody has taken, so that the limit is in bytes.
	if n := len(b.chunks); n > 0 && b.first+n > b.furthest && b.chunks[n-1].Stderr == b.stderr && len(b.chunks[n-1].Data)+len(p) <= 64<<10 {
		b.chunks[n-1].Data = append(b.chunks[n-1].Data, p...)
	} else {
		b.chunks, b.size = append(b.chunks, Chunk{bytes.Clone(p), b.stderr}), b.size+chunkCost
	}
	b.size += len(p)
	b.trim()
	b.wake()
	return len(p), nil
}

func (b *backlog) unheard() []Chunk {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.chunks[max(b.furthest-b.first, 0):])
}

func (b *backlog) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
	b.wake()
}

// A Listener reads a job's output. It must be closed.
type Listener struct {
	b     *backlog
	at    int
	heard func()
}

func (b *backlog) listen(heard func()) *Listener {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.listeners == nil {
		b.listeners = map[*Listener]bool{}
	}
	l := &Listener{b, max(b.furthest, b.first), heard}
	b.listeners[l] = true
	return l
}

// Next returns a chunk, or else a channel to wait on, or else neither: the job has ended.
func (l *Listener) Next() (*Chunk, <-chan struct{}) {
	b := l.b
	b.mu.Lock()
	if l.at == b.first+len(b.chunks) && b.ended {
		b.mu.Unlock()
		l.heard()
		return nil, nil
	}
	defer b.mu.Unlock()
	if l.at == b.first+len(b.chunks) {
		return nil, b.next()
	}
	chunk := b.chunks[l.at-b.first]
	l.at++
	b.furthest = max(b.furthest, l.at)
	b.trim()
	b.wake()
	return &chunk, nil
}

// Close lets the job go on without the listener.
func (l *Listener) Close() {
	l.b.mu.Lock()
	defer l.b.mu.Unlock()
	delete(l.b.listeners, l)
	l.b.trim()
	l.b.wake()
}
