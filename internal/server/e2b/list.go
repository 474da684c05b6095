package e2b

import (
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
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
	limit, err := middleware.Number(r, "limit", perPage, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	match, err := parseFilter(q)
	if err != nil {
		return err
	}
	entries, direction := a.List(key), 1
	switch order := q.Get("order"); order {
	case "", "desc":
		slices.Reverse(entries)
		direction = -1
	case "asc":
	default:
		return fleet.Invalid("order is asc or desc, not %.40q", order)
	}
	page := []description{}
	for _, e := range entries {
		if after := q.Get("nextToken"); after != "" && strings.Compare(e.ID(), after) != direction || !match(e.Describe()) {
			continue
		}
		if len(page) == int(limit) {
			w.Header().Set("X-Next-Token", page[limit-1].SandboxID)
			break
		}
		page = append(page, a.describe(e, tenant.Key{}))
	}
	return middleware.Reply(w, http.StatusOK, page)
}

func parseFilter(q url.Values) (match func(fleet.Description) bool, err error) {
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
	return func(s fleet.Description) bool {
		for name, values := range metadata {
			if value, ok := s.Request.Metadata[unescape(name)]; !ok || value != unescape(values[0]) {
				return false
			}
		}
		return (len(states) == 0 || slices.Contains(states, state(s))) && !s.Began.Before(after) && (template == "" || template == templateOf(s))
	}, nil
}
