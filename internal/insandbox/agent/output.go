package agent

import (
	"errors"
	"io"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// An output's ring holds what hasn't been sent, and behind it a window's worth
// of what has, which a lost stream may never have delivered. When the unsent
// part is full the command waits, so nothing is lost.
const (
	maxUnsent = 2 * guestwire.MaxPayload
	ringSize  = guestwire.Window + maxUnsent + guestwire.MaxPayload
)

// An output is a command's stdout or stderr. The command's mutex guards it.
type output struct {
	source    *os.File // nil for stderr, where that goes with stdout
	ring      []byte   // grows to ringSize, and then wraps
	end, sent int64    // offsets in the whole output
	done      bool
}

// room returns where the next bytes go.
func (o *output) room() []byte {
	if n := len(o.ring); n < ringSize && o.end == int64(n) {
		// The sender may still be reading the old ring, which stays as it is.
		grown := make([]byte, min(max(8*n, 4096), ringSize))
		copy(grown, o.ring)
		o.ring = grown
	}
	return o.span(o.end, guestwire.MaxPayload)
}

func (o *output) span(from, n int64) []byte {
	start := from % ringSize
	return o.ring[start:min(start+n, int64(len(o.ring)))]
}

// holds reports whether the bytes from an offset onwards are still in the ring.
func (o *output) holds(from int64) bool {
	return from <= o.end && from >= max(0, o.end-(ringSize-guestwire.MaxPayload))
}

// pump moves o from its pipe into its ring until the command has exited.
func (c *command) pump(o *output) {
	defer o.source.Close()
	var err error
	for bulk := false; err == nil; {
		var n int
		n, err = c.fill(o, o.source.Read)
		if !bulk && !c.tty && o.end > ringSize {
			bulk = true
			_ = withFD(o.source, growPipe) // it only saves time
		}
		if bulk && n >= 4096 && n < guestwire.MaxPayload && o.end%ringSize != 0 {
			gather()
		}
	}
	// The reaper interrupts the read when the command exits. What the pipe holds by
	// then is the command's; what its background processes write later isn't.
	exited := errors.Is(err, os.ErrDeadlineExceeded)
	if exited {
		_ = withFD(o.source, func(fd int) error { c.drain(o, fd); return nil }) // closed means hung up
	}
	c.update(func() { o.done = true })
	if exited && !c.tty && o.source.SetReadDeadline(never) == nil {
		_, _ = io.Copy(io.Discard, o.source) // so that a daemon doesn't die of SIGPIPE
	}
	<-c.reaped // closing a terminal would hang up on a command that still runs
}

// gather lets a fast writer's small blocks pile up, as waking for each costs more
// than moving it. A Go sleep would wait in the poller, which every write wakes.
func gather() {
	runtime.Gosched()
	pause := unix.NsecToTimespec(600_000)
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), 0, 0)
}

func growPipe(pipe int) error {
	_, err := unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, 1<<20)
	return err
}

func (c *command) drain(o *output, fd int) {
	left, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	if err != nil {
		left = guestwire.MaxPayload // more than a terminal holds
	}
	for n := 1; left > 0 && n > 0; left -= n {
		n, _ = c.fill(o, func(p []byte) (int, error) { return unix.Read(fd, p) })
	}
}

// fill waits for room in the ring, and reads into it once.
func (c *command) fill(o *output, read func([]byte) (int, error)) (int, error) {
	c.mu.Lock()
	for o.end-o.sent > maxUnsent-guestwire.MaxPayload && !c.forgotten {
		c.changed.Wait()
	}
	room := o.room()
	c.mu.Unlock()
	n, err := read(room)
	if n > 0 {
		c.update(func() { o.end += int64(n) })
	}
	return n, err
}

// sendOutput sends both outputs on ch until they are done, or another channel
// has taken the command over.
func (c *command) sendOutput(ch *guestwire.Channel) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.channel == ch {
		idle := true
		for i, kind := range []guestwire.Kind{guestwire.KindStdout, guestwire.KindStderr} {
			o := &c.outputs[i]
			if o.sent == o.end {
				continue
			}
			idle = false
			p := o.span(o.sent, min(o.end-o.sent, guestwire.MaxPayload))
			c.mu.Unlock()
			err := ch.Send(kind, p)
			c.mu.Lock()
			if err != nil {
				return err
			}
			if c.channel != ch {
				return guestwire.ErrLost
			}
			o.sent += int64(len(p))
			c.changed.Broadcast()
		}
		if idle && c.outputs[0].done && c.outputs[1].done {
			return nil
		}
		if idle {
			c.changed.Wait()
		}
	}
	return guestwire.ErrLost
}
