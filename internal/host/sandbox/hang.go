package sandbox

import (
	"fmt"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A sandbox that may hang is asked how it is this often, and has so many ticks to answer.
// Ticks are counted, as a host that was suspended would else find its deadline long past.
const (
	pulseEvery = 5 * time.Second
	pulseTicks = 6
)

// watchForHang ends the sandbox if it stops answering. It returns when the sandbox has ended.
func (s *session) watchForHang(meaning string) {
	ticks := time.NewTicker(pulseEvery)
	defer ticks.Stop()
	answered := make(chan struct{}, 1)
	for waited := 0; ; {
		select {
		case <-s.life.Done():
			return
		case <-answered:
			waited = 0
		case <-ticks.C:
			if s.isFrozen() {
				continue
			}
			if waited++; waited == 1 {
				go func() { _, _ = s.measure(s.life); answered <- struct{}{} }()
			} else if waited > pulseTicks {
				s.end(fmt.Errorf("%w: it did not answer for %s, so %s", guestwire.ErrLost, pulseTicks*pulseEvery, meaning))
			}
		}
	}
}
