package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// traffic pays and reads, with a query that no other request has.
const traffic = `curl -s -d '' "http://api.test/refunds?$E2B_SANDBOX_ID-[1-2]" --next -s "http://api.test/a?$E2B_SANDBOX_ID-[1-20]" >/dev/null`

// A pauseList has the sandboxes whose pause to the disk was acknowledged, and whose resume has not been asked for.
type pauseList struct {
	sync.Mutex
	ids     []string
	resumed int
}

// churn starts, uses, pauses and resumes sandboxes until the server has gone.
func (r *rig) churn(ctx context.Context, paused *pauseList) error {
	for {
		s, err := r.create(ctx)
		if err != nil {
			return err
		}
		if err := errors.Join(prints(ctx, s, `echo $E2B_SANDBOX_ID >f; `+traffic, ""), s.Pause(ctx, false)); err != nil {
			return err
		}
		paused.Lock()
		paused.ids = append(paused.ids, s.ID)
		var oldest []string
		if len(paused.ids) > 3 {
			oldest, paused.ids = paused.ids[:1], paused.ids[1:]
		}
		paused.Unlock()
		if err := r.resume(ctx, paused, oldest...); err != nil {
			return err
		}
	}
}

func (r *rig) resume(ctx context.Context, paused *pauseList, ids ...string) error {
	for _, id := range ids {
		s, err := r.open(ctx, id)
		if err == nil {
			err = errors.Join(s.Resume(ctx, time.Hour, true), prints(ctx, s, "cat f", id+"\n"), s.Close())
		}
		if err != nil {
			return err
		}
		paused.Lock()
		paused.resumed++
		paused.Unlock()
	}
	return nil
}

func TestCrashes_ci(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	for tier, kills := range map[string]int{"container": size(5, 100), "gvisor": size(1, 20)} {
		t.Run(tier, func(t *testing.T) {
			payments := kills // far fewer than are tried
			r, paused, random := newRig(t, tier, payments, "--pool", "1"), new(pauseList), rand.New(rand.NewPCG(1, 1))
			for round := range kills + 1 {
				r.restart(paused)
				if round < kills {
					r.killAmidWork(paused, round == 0, time.Duration(random.Int64N(int64(map[string]time.Duration{"container": time.Second, "gvisor": 3 * time.Second}[tier]))))
				}
			}
			r.check(errors.Join(r.resume(t.Context(), paused, paused.ids...), r.stop()))
			records, paid := r.audited(), 0
			for _, got := range r.world.Seen() {
				if got.Method == "POST" {
					paid++
				}
			}
			t.Logf("%d kills: the records are %v, the mock got %d requests, %d of %d payments were made, and %d sandboxes were resumed",
				kills, records, len(r.world.Seen()), paid, payments, paused.resumed)
			if paid == 0 || paid > payments || paused.resumed == 0 || records[audit.Interrupted] == 0 {
				t.Error("the budget was exceeded, or nothing was put to the test")
			}
		})
	}
}

// restart starts the server, and requires that it has what was paused, and nothing of what wasn't finished.
func (r *rig) restart(paused *pauseList) {
	r.start()
	list, err := r.client.List(r.Context())
	r.check(err)
	for _, id := range paused.ids {
		if !slices.ContainsFunc(list, func(s api.Sandbox) bool { return s.ID == id && s.Paused }) {
			r.Errorf("the paused sandbox %s was lost", id)
		}
	}
	r.nothingIsLeft(list)
}

// killAmidWork kills the server after a delay, which with patience begins once a sandbox has been resumed.
func (r *rig) killAmidWork(paused *pauseList, patience bool, delay time.Duration) {
	killing, kill := context.WithCancel(r.Context())
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() {
			if err := r.churn(r.Context(), paused); killing.Err() == nil {
				r.Errorf("with the server up: %v", err)
			}
		})
	}
	testenv.Eventually(r.T, "a resume", func() bool {
		paused.Lock()
		defer paused.Unlock()
		return !patience || paused.resumed > 0
	})
	time.Sleep(delay)
	kill()
	r.crash()
	all.Wait()
}
