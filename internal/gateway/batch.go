package gateway

import (
	"cmp"
	"net"
	"sync"
	"time"
)

// batchSize is how much may wait to be written.
const batchSize = 128 << 10

// A batcher writes in the background, and so joins what is written meanwhile. TLS
// writes 16 KiB at a time, and a frame four times that size costs hardly more.
type batcher struct {
	duplex

	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	busy    bool // a write is under way
	closed  bool
	err     error
}

func newBatcher(c duplex) *batcher {
	b := &batcher{duplex: c}
	b.changed.L = &b.mu
	go b.run()
	return b
}

func (b *batcher) run() {
	var batch []byte
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && (!b.closed || len(b.waiting) > 0) {
		if len(b.waiting) == 0 {
			b.changed.Wait()
			continue
		}
		batch, b.waiting, b.busy = b.waiting, batch[:0], true
		b.changed.Broadcast()
		b.mu.Unlock()
		_, err := b.duplex.Write(batch)
		b.mu.Lock()
		b.busy, b.err = false, err
		b.changed.Broadcast()
	}
}

func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) >= batchSize && b.err == nil {
		b.changed.Wait()
	}
	if b.err != nil {
		return 0, b.err
	}
	b.waiting = append(b.waiting, p...)
	b.changed.Broadcast()
	return len(p), nil
}

// finish returns when all has been written.
func (b *batcher) finish() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.changed.Broadcast()
	for (b.busy || len(b.waiting) > 0) && b.err == nil {
		b.changed.Wait()
	}
	b.err = cmp.Or(b.err, net.ErrClosed)
}

func (b *batcher) CloseWrite() error {
	b.finish()
	return b.duplex.CloseWrite()
}

// SetWriteDeadline does nothing. TLS sets one as it closes, which would drop what waits.
func (*batcher) SetWriteDeadline(time.Time) error { return nil }

func (b *batcher) Close() error {
	b.finish()
	return b.duplex.Close()
}
