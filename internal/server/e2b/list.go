package e2b

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/fleet"
	"github.com/berm-sandbox/berm/internal/server/gate"
	"github.com/berm-sandbox/berm/internal/tenant"
)

// list pages by id, which sorts by time, so a page is right whatever ends meanwhile.
func (a *API) list(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	q := r.URL.Query()
	perPage := int64(math.MaxInt32)
	if strings.HasPrefix(r.URL.Path, "/v2/") {
		perPage = 100
	} else if !q.Has("state") {
		q.Set("state", "running")
	}
	limit, err := gate.Number(r, "limit", perPage, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	match, err := parseFilter(q)
	if err != nil {
		return err
	}
	boxes, direction := a.List(key), 1
	switch order := q.Get("order"); order {
	case "", "desc":
		slices.Reverse(boxes)
		direction = -1
	case "asc":
	default:
		return fleet.Invalid("order is asc or desc, not %.40q", order)
	}
	page := []description{}
	for _, b := range boxes {
		if after := q.Get("nextToken"); after != "" && strings.Compare(b.ID(), after) != direction || !match(b) {
			continue
		}
		if len(page) == int(limit) {
			w.Header().Set("X-Next-Token", page[limit-1].SandboxID)
			break
		}
		page = append(page, a.describe(b, tenant.Key{}))
	}
	return gate.Reply(w, http.StatusOK, page)
}

func parseFilter(q url.Values) (match func(*fleet.Box) bool, err error) {
	var after time.Time
	if text := q.Get("startedAfter"); text != "" {
		if after, err = time.Parse(time.RFC3339Nano, text); err != nil {
			return nil, fleet.Invalid("startedAfter must be a time such as 2026-01-31T12:00:00Z, not %.60q", text)
		}
	}
	states := strings.FieldsFunc(strings.Join(q["state"], ","), func(r rune) bool { return r == ',' })
	for _, state := range states {
		if state != "running" && state != "paused" {
			return nil, fleet.Invalid("a state is running or paused, not %.40q", state)
		}
	}
	metadata, err := url.ParseQuery(q.Get("metadata"))
	if err != nil {
		return nil, fleet.Invalid("metadata must be like a query, as in user=abc&app=prod")
	}
	// The SDKs escape each name and value once more.
	unescape := func(text string) string {
		if once, err := url.PathUnescape(text); err == nil {
			return once
		}
		return text
	}
	template := q.Get("template")
	return func(b *fleet.Box) bool {
		for name, values := range metadata {
			if value, ok := b.Metadata[unescape(name)]; !ok || value != unescape(values[0]) {
				return false
			}
		}
		return (len(states) == 0 || slices.Contains(states, state(b))) && !b.Began.Before(after) && (template == "" || template == cmp.Or(b.Template, b.Policy.Image))
	}, nil
}
