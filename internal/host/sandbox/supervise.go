package sandbox

import (
	"context"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// supervise stops the command when its time is up or it is asked to, and ends
// the whole sandbox if the guest doesn't comply.
func (p *Process) supervise(caller context.Context) {
	defer p.s.at(p.deadline, func() { p.stop(errTimeout) })()
	select {
	case <-p.ctx.Done():
	case <-p.s.life.Done():
	}
	if p.done() {
		return
	}
	obeyed := make(chan struct{})
	go func() {
		<-p.opened
		if p.control(guestwire.Control{Kill: true}) == nil {
			close(obeyed)
		}
	}()

	const tick = 100 * time.Millisecond
	check := time.NewTicker(tick)
	defer check.Stop()
	var waited time.Duration // for the guest
	var lastWrite int64
	for dead := false; ; {
		select {
		case <-p.finished:
			return
		case <-obeyed:
			obeyed, dead = nil, true
			continue
		case <-check.C:
		}
		// A slow reader still gets all that was written before a limit stopped the
		// command, unless the caller is done with waiting or the sandbox has ended.
		write := p.writes.Load()
		writing := write%2 == 1
		abandon := writing && write == lastWrite && (p.killed.Load() || caller.Err() != nil || p.s.life.Err() != nil)
		lastWrite = write
		switch {
		case abandon && dead:
			p.finish(&guestwire.Exit{Signal: int(syscall.SIGKILL), Killed: true}, nil)
		case abandon && p.s.life.Err() != nil:
			p.finish(nil, guestwire.ErrLost)
		case (!writing || !dead) && !p.s.isFrozen():
			if waited += tick; waited >= grace {
				p.s.end(errUnresponsive)
			}
		}
	}
}
