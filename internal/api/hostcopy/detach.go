package hostcopy

import (
	"context"
	"io"
	"sync"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A caller's reader or writer may block for ever. So a copy uses it from another
// goroutine, through a pipe, and leaves it behind if ctx or the sandbox ends.

// readDetached gives consume what produce writes.
func (c Copier) readDetached(ctx context.Context, produce func(io.Writer) error, consume func(io.Reader) error) error {
	r, w := io.Pipe()
	defer r.Close()
	defer c.whenEnded(ctx, func(cause error) { w.CloseWithError(cause) })()
	go func() { w.CloseWithError(produce(w)) }()
	return consume(r)
}

// WriteDetached copies content to the caller's writer.
func (c Copier) WriteDetached(ctx context.Context, to io.Writer, content io.Reader) error {
	r, w := io.Pipe()
	done := make(chan error, 3) // the writer, ctx and the sandbox may each say so
	finish := func(err error) {
		r.CloseWithError(err)
		done <- err
	}
	defer c.whenEnded(ctx, finish)()
	go func() { finish(CopyAll(to, r)) }()
	w.CloseWithError(CopyAll(w, content))
	return <-done
}

// whenEnded calls f when ctx ends, and when the sandbox does, until it is stopped.
func (c Copier) whenEnded(ctx context.Context, f func(cause error)) (stop func()) {
	stopCaller := context.AfterFunc(ctx, func() { f(context.Cause(ctx)) })
	stopLife := context.AfterFunc(c.carrier.Life(), func() { f(context.Cause(c.carrier.Life())) })
	return func() { stopCaller(); stopLife() }
}

var copyBuffers = sync.Pool{New: func() any { return new([guestwire.MaxPayload]byte) }}

// CopyAll copies in pieces as large as a frame.
func CopyAll(w io.Writer, r io.Reader) error {
	buf := copyBuffers.Get().(*[guestwire.MaxPayload]byte)
	defer copyBuffers.Put(buf)
	_, err := io.CopyBuffer(w, r, buf[:])
	return err
}
