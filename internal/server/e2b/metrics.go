package e2b

import (
	"cmp"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

type metric struct {
	Timestamp  time.Time `json:"timestamp"`
	Unix       int64     `json:"timestampUnix"`
	CPUCount   int       `json:"cpuCount"`
	CPUUsedPct float64   `json:"cpuUsedPct"`
	MemUsed    int64     `json:"memUsed"`
	MemTotal   int64     `json:"memTotal"`
	MemCache   int64     `json:"memCache"` // berm doesn't count a cache against the limit
	DiskUsed   int64     `json:"diskUsed"`
	DiskTotal  int64     `json:"diskTotal"`
}

func newMetric(b *fleet.Instance, s fleet.Sample) metric {
	return metric{Timestamp: s.Time.UTC(), Unix: s.Time.Unix(), CPUCount: cpuCount(b.Policy.Limits), CPUUsedPct: math.Round(s.Busy*1e4) / 100,
		MemUsed: s.Memory, MemTotal: int64(b.Policy.Limits.Memory), DiskUsed: s.Disk, DiskTotal: int64(b.Policy.Limits.Disk)}
}

func metrics(w http.ResponseWriter, r *http.Request, _ tenant.Key, e *fleet.Entry) error {
	start, startErr := middleware.Number(r, "start", 0, 0, math.MaxInt64)
	end, err := middleware.Number(r, "end", math.MaxInt64, 0, math.MaxInt64)
	if err = cmp.Or(startErr, err); err != nil {
		return err
	}
	list, b := []metric{}, e.Instance()
	if b == nil {
		return middleware.Reply(w, http.StatusOK, list)
	}
	samples, err := b.Samples(r.Context())
	if err != nil {
		return cmp.Or(b.Gone(), err)
	}
	for _, s := range samples {
		if t := s.Time.Unix(); t >= start && t <= end {
			list = append(list, newMetric(b, s))
		}
	}
	return middleware.Reply(w, http.StatusOK, list)
}

// latestMetrics leaves out a sandbox that has gone.
func (a *API) latestMetrics(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	const most = 100
	ids := strings.Split(strings.Join(r.URL.Query()["sandbox_ids"], ","), ",")
	if len(ids) > most {
		return errcode.Invalid.Errorf("sandbox_ids may have %d at most", most)
	}
	found := map[string]metric{}
	for _, id := range ids {
		e, err := a.Get(key, id)
		if err != nil {
			continue
		}
		if b := e.Instance(); b != nil {
			if samples, err := b.Samples(r.Context()); err == nil && len(samples) > 0 {
				found[id] = newMetric(b, samples[len(samples)-1])
			}
		}
	}
	return middleware.Reply(w, http.StatusOK, map[string]any{"sandboxes": found})
}
