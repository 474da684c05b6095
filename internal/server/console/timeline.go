package console

import (
	"encoding/json"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

const (
	pageRows      = 200
	maxUnfinished = 4
	maxQuery      = 200
)

var errPruned = errcode.NotFound.Errorf("the record can't be read: it may have been pruned")

// A timeline is one page of the rows of a record that a search picks.
type timeline struct {
	Rows []row `json:"rows"`
	// Next is the line at which the next page starts, if there is one.
	Next int `json:"next,omitempty"`

	store      *audit.Store
	sought     *regexp.Regexp // nil picks all
	only       string
	from, line int
}

func (t *timeline) add(e audit.Entry) {
	if t.line++; t.line < t.from || t.Next != 0 {
		return
	}
	r := rowOf(e)
	r.Line, r.Time = t.line, e.Time
	if !t.picks(&r) {
		return
	} else if len(t.Rows) == pageRows {
		t.Next = t.line
		return
	}
	t.Rows = append(t.Rows, r)
}

// picks also gives the row its excerpt.
func (t *timeline) picks(r *row) bool {
	if t.only != "" && !slices.Contains(r.topics, t.only) {
		return false
	}
	text, found := r.whole(t.store), false
	r.Title, r.Detail = termsafe.Line(r.Title), termsafe.Line(r.Detail) // a page would show a newline as a space
	if t.sought != nil {
		if found = t.sought.MatchString(text); !found && !t.sought.MatchString(r.Label+" "+r.Title+" "+r.Detail) {
			return false
		}
	}
	if found {
		r.Text = matches(text, t.sought)
	} else {
		r.Text = ends(text)
	}
	r.Title, r.Detail = shorten(r.Title, 2000), shorten(r.Detail, 2000)
	return true
}

// addUnfinished adds output that no event names yet: of a command that runs, or that did when berm died.
func (t *timeline) addUnfinished(id string) error {
	count := 0
	return t.store.Partials(id, func(_ string, data []byte) {
		r := row{Label: "so far", Title: "an unfinished stream or file, which no seal covers", text: string(data), topics: []string{topicOutput}}
		if len(data) > 0 && count < maxUnfinished && t.picks(&r) {
			t.Rows = append(t.Rows, r)
			count++
		}
	})
}

func (c *Console) task(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	id, query := r.PathValue("id"), r.URL.Query()
	store, err := c.gate.Record(key, id)
	if err != nil {
		return err
	}
	from, err := middleware.Number(r, "from", 1, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	t := &timeline{Rows: []row{}, store: store, only: query.Get("only"), from: int(from)}
	if q := strings.ToValidUTF8(query.Get("q"), "\ufffd"); len([]rune(q)) > maxQuery {
		return errcode.Invalid.Errorf("a search may have %d characters at most", maxQuery)
	} else if q != "" {
		t.sought = regexp.MustCompile("(?i)" + regexp.QuoteMeta(q))
	}
	d, kept := read(store, id, func(e audit.Entry) error { t.add(e); return r.Context().Err() })
	if !kept {
		return errPruned
	} else if d.Status != audit.Sealed && t.Next == 0 {
		if err := t.addUnfinished(id); err != nil {
			return err
		}
	}
	reply := struct {
		taskSummary
		*timeline
		Plan    json.RawMessage `json:"plan"`
		Sandbox *liveSandbox    `json:"sandbox"`
		// Resumed is the record in which its sandbox now lives, if that is another.
		Resumed string `json:"resumed,omitempty"`
	}{taskSummary: d, timeline: t, Plan: d.plan}
	if b, err := c.gate.Get(key, d.sandbox); err == nil && b.Describe().Record == id {
		c.measure(r.Context(), []*fleet.Entry{b})
		reply.Sandbox = new(describe(b))
	} else if err == nil {
		reply.Resumed = b.Describe().Record
	}
	return middleware.Reply(w, http.StatusOK, reply)
}

// wholeText gives all that was kept for one line. Content is named by its line and not by
// its address, as the store is shared by every tenant.
func (c *Console) wholeText(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	store, err := c.gate.Record(key, r.PathValue("id"))
	if err != nil {
		return err
	}
	var found *row
	left, _ := strconv.Atoi(r.PathValue("line")) // no line is 0
	if err := store.Entries(r.PathValue("id"), func(e audit.Entry) error {
		if left--; left == 0 {
			found = new(rowOf(e))
		}
		return nil
	}); err != nil {
		return errPruned
	} else if found == nil {
		return errcode.NotFound.Errorf("the record has no line %.20q", r.PathValue("line"))
	}
	return middleware.Reply(w, http.StatusOK, map[string]string{"text": found.whole(store)})
}
