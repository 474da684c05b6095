package egress

import (
	"fmt"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/policy/netrules"
)

// A bucket holds a minute's allowance, and refills evenly.
type bucket struct {
	perMinute int

	mu   sync.Mutex
	used float64
	at   time.Time
}

func (b *bucket) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.used, b.at = max(b.used-now.Sub(b.at).Minutes()*float64(b.perMinute), 0), now
	if b.used+1 > float64(b.perMinute) {
		return false
	}
	b.used++
	return true
}

func rateLimitDenial(what string, limit int) *netrules.Denial {
	return &netrules.Denial{Reason: fmt.Sprintf("the limit of %d %s a minute was reached", limit, what),
		Remedy: "wait, or raise limits.requests_per_minute", Limit: "requests_per_minute"}
}
