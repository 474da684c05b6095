package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

var levels = []string{"debug", "info", "warn", "error"}

type logEntry struct {
	Timestamp time.Time         `json:"timestamp"`
	Message   string            `json:"message"`
	Level     string            `json:"level"`
	Fields    map[string]string `json:"fields"`
}

// logs are the sandbox's record in brief, so they outlast it.
func (a *API) logs(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	q, v2 := r.URL.Query(), strings.HasPrefix(r.URL.Path, "/v2/")
	id := r.PathValue("id")
	if e, err := a.Get(key, id); err == nil {
		id = cmp.Or(e.Describe().Record, id)
	}
	store, err := a.Record(key, id)
	if err != nil {
		return err
	}
	backward := q.Get("direction") == "backward"
	start, startErr := middleware.Number(r, "start", 0, 0, math.MaxInt64)
	cursor, cursorErr := middleware.Number(r, "cursor", start, 0, math.MaxInt64)
	limit, err := middleware.Number(r, "limit", 1000, 1, 1000)
	if err = cmp.Or(startErr, cursorErr, err); err != nil {
		return err
	}
	least := slices.Index(levels, cmp.Or(q.Get("level"), "debug"))
	if least < 0 {
		return fleet.Invalid("level is one of %s", strings.Join(levels, ", "))
	}
	entries, enough := []logEntry{}, errors.New("enough")
	err = store.Entries(id, func(e audit.Entry) error {
		level, message := summarize(e)
		switch ms := e.Time.UnixMilli(); {
		case backward && cursor > 0 && ms > cursor || !backward && len(entries) == int(limit):
			return enough
		case !backward && ms < cursor || slices.Index(levels, level) < least || !strings.Contains(message, q.Get("search")):
			return nil
		}
		entries = append(entries[max(0, len(entries)+1-int(limit)):], logEntry{e.Time, message, level, map[string]string{"logger": "berm", "type": e.Type}})
		return nil
	})
	if err != nil && !errors.Is(err, enough) {
		return err
	}
	if backward {
		slices.Reverse(entries)
	}
	if v2 {
		return middleware.Reply(w, http.StatusOK, map[string]any{"logs": entries})
	}
	lines := []map[string]any{}
	for _, e := range entries {
		line, _ := json.Marshal(map[string]string{"level": e.Level, "message": e.Message, "logger": "berm", "type": e.Fields["type"]}) // strings can't fail
		lines = append(lines, map[string]any{"timestamp": e.Timestamp, "line": string(line)})
	}
	return middleware.Reply(w, http.StatusOK, map[string]any{"logs": lines, "logEntries": entries})
}

// summarize gives text that is safe to print, as E2B's command line does that.
func summarize(entry audit.Entry) (level, message string) {
	level = "info"
	switch e := entry.Event.(type) {
	case audit.Task:
		message = fmt.Sprintf("started on the %s tier, with the image %s", e.Tier, e.Image)
	case audit.Command:
		message = fmt.Sprintf("command %d: %.1000s", e.N, termsafe.Command(e.Argv))
	case audit.Code:
		message = fmt.Sprintf("code %d, in %s: %.1000s", e.N, e.Language, e.Text)
	case audit.Exit:
		message = strings.TrimSpace(fmt.Sprintf("%d ended with status %d (%s) %s", e.Command, e.ExitCode, e.Reason, e.Message))
	case audit.Copy:
		message = fmt.Sprintf("copy %s: %s to %s", e.Direction, e.From, e.To)
	case audit.Change:
		message = strings.TrimSpace(e.Verb + " " + e.Path + " " + e.To)
	case netevent.Attempt:
		if message = strings.Join(strings.Fields(e.Kind+" "+e.Method+" "+e.Host+e.Path), " "); !e.Allowed {
			level, message = "warn", "denied "+message+": "+e.Reason
		}
	case audit.Limit:
		level, message = "warn", e.Message
	case audit.Failure:
		level, message = "error", e.Message
	case audit.End:
		message = "ended: " + e.Reason
	default:
		level, message = "debug", entry.Type
	}
	return level, termsafe.Line(fmt.Sprintf("%.2000s", message))
}
