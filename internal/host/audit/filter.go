package audit

import (
	"bytes"
	"maps"
	"slices"
	"time"
)

// A Filter selects events. All of its conditions must hold, and of a list any
// one item. The zero Filter selects every event.
type Filter struct {
	// Tiers and Tenants are those of the event's task.
	Tiers, Tenants []string
	// Since is the earliest time, and Until the first that is too late.
	Since, Until time.Time
	Types        []string
	// Host selects what was tried on the network, and the responses to it.
	Host func(host string) bool
	// Denied selects refusals: by a rule, a budget or a person.
	Denied bool
	// Failed selects exits with a status other than 0, limits and failures.
	Failed bool
	// Text is looked for in an event's strings and its kept content, in any letter case.
	Text string
}

// IsZero reports whether f has no condition.
func (f Filter) IsZero() bool {
	return len(f.Tiers)+len(f.Tenants)+len(f.Types) == 0 && f.Since.IsZero() && f.Until.IsZero() &&
		f.Host == nil && !f.Denied && !f.Failed && f.Text == ""
}

// Types returns the types of event that this berm writes, sorted.
func Types() []string {
	types := append(slices.Collect(maps.Keys(decoders)), typeSeal)
	slices.Sort(types)
	return types
}

func among[T comparable](list []T, v T) bool { return len(list) == 0 || slices.Contains(list, v) }

// A matcher applies a filter's conditions on events. It looks at a line's bytes,
// because decoding takes far longer. Text from a sandbox can't pose
// as a field, since within a JSON string quotes are escaped.
type matcher struct {
	Filter
	text *search
}

func (s *Store) newMatcher(f Filter) *matcher { return &matcher{f, s.newSearch(f.Text)} }

// pendingRequests has the numbers of a task's requests to a selected host that have had no response yet.
type pendingRequests map[string]bool

// Matcher returns a test for the entries of one log, which must be given in
// order. It leaves out the conditions on the task.
func (s *Store) Matcher(f Filter) func(Entry) bool {
	m, requests := s.newMatcher(f), pendingRequests{}
	return func(e Entry) bool { return m.matches(e.Line, requests) }
}

func (m *matcher) matches(line []byte, requests pendingRequests) bool {
	kind := field(line, "type")
	// The host comes first, as a request must be seen for its response to match.
	return (m.Host == nil || m.reaches(kind, line, requests)) && among(m.Types, kind) &&
		(!m.Denied || denied(kind, line)) && (!m.Failed || failed(kind, line)) &&
		m.inTime(line) && (m.Text == "" || m.text.finds(line))
}

func (m *matcher) inTime(line []byte) bool {
	if m.Since.IsZero() && m.Until.IsZero() {
		return true
	}
	when := timeOf(line)
	return !when.Before(m.Since) && (m.Until.IsZero() || when.Before(m.Until))
}

func (m *matcher) reaches(kind string, line []byte, requests pendingRequests) bool {
	switch {
	case kind == "response":
		n := number(line, "n")
		defer delete(requests, n)
		return requests[n]
	case hasHost(kind):
		selected := m.Host(field(line, "host"))
		if n := number(line, "n"); selected && kind == "request" && n != "" {
			requests[n] = true
		}
		return selected
	}
	return false
}

func hasHost(kind string) bool {
	return kind == "lookup" || kind == "connection" || kind == "request" || kind == "repeats" || kind == "disconnect"
}

// Denied reports whether e is a refusal: by a rule, a budget or a person.
func (e Entry) Denied() bool { return denied(e.Type, e.Line) }

// Failed reports whether e is an exit with a status other than 0, a limit or a failure.
func (e Entry) Failed() bool { return failed(e.Type, e.Line) }

func denied(kind string, line []byte) bool {
	return kind != Task{}.Type() && bytes.Contains(line, []byte(`,"allowed":false`))
}

func failed(kind string, line []byte) bool {
	return kind == Failure{}.Type() || kind == Limit{}.Type() || kind == Exit{}.Type() && number(line, "exit_code") != "0"
}

// number returns the first field called name, as it is written.
func number(line []byte, name string) string {
	_, rest, _ := bytes.Cut(line, []byte(`,"`+name+`":`))
	value, _, _ := bytes.Cut(rest, []byte(","))
	return string(value)
}

func timeOf(line []byte) time.Time {
	when, _ := time.Parse(time.RFC3339Nano, field(line, "time")) // zero on a damaged line
	return when
}

// Labels say whose a task is and where it runs, as far as its log has been read.
type Labels struct {
	Tier string `json:"tier,omitempty"`
	// Tenant is empty until the owner event, and for a task that no server started.
	Tenant string `json:"tenant,omitempty"`
}

func (l *Labels) learn(line []byte) {
	switch {
	case l.Tier == "" && bytes.HasPrefix(line, []byte(linePrefix+`task"`)):
		// The last one: the policy and the plan come before it, and only strings after.
		l.Tier = field(line[bytes.LastIndex(line, []byte(`,"tier":"`))+1:], "tier")
	case l.Tenant == "" && bytes.HasPrefix(line, []byte(linePrefix+`owner"`)):
		l.Tenant = field(line, "tenant")
	}
}

func (f Filter) admits(l Labels) bool { return among(f.Tiers, l.Tier) && among(f.Tenants, l.Tenant) }

// excludes reports whether no further line can make f admit the task.
func (f Filter) excludes(l Labels) bool {
	return l.Tier != "" && !among(f.Tiers, l.Tier) || l.Tenant != "" && !among(f.Tenants, l.Tenant)
}
