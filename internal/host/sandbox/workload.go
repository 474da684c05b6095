package sandbox

import (
	"context"
	"sync"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A workload is all of a sandbox's processes but the guest.
type workload struct {
	*session
	stopping sync.Mutex
	stops    int // how many callers need it stopped
}

// stop has the guest stop the workload, until as many calls of resume have followed.
// A guest that doesn't answer is ended.
func (w *workload) stop() error { return w.changeStops(1) }

func (w *workload) resume() error { return w.changeStops(-1) }

func (w *workload) changeStops(by int) error {
	w.stopping.Lock()
	defer w.stopping.Unlock()
	was := w.stops
	if w.stops += by; was > 0 && w.stops > 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(w.life, startTimeout)
	defer cancel()
	return w.withChannel(ctx, guestwire.OpStopWorkload, &guestwire.StopWorkload{On: w.stops > 0}, func(*guestwire.Channel) error { return nil })
}
