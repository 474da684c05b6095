package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestFind(t *testing.T) {
	s, names := newStore(t), map[string]string{}
	begin := func(name, tier string, events ...Event) *Log {
		l := must(s.Begin(Task{Tier: tier, Policy: map[string]any{"a": 1, "tier": "wasm", "allowed": false, "host": "pypi.org"}}))
		for _, e := range events {
			check(l.Record(e))
		}
		names[l.ID()] = name
		return l
	}
	long := begin("long", "gvisor", Owner{Tenant: "acme"}, Attempt{Kind: "request", Allowed: true, Host: "pypi.org", N: 1}, Response{N: 1})
	defer finish(long)
	check(begin("posing", "container", Command{Argv: []string{"rm", "-RF", `É","allowed":false,"host":"pypi.org"`}}, Exit{}).Seal())
	time.Sleep(time.Millisecond)
	middle := time.Now()
	time.Sleep(time.Millisecond)
	kill(begin("killed", "gvisor", Attempt{Kind: "lookup", Host: "example.org"}, Owner{Tenant: "other"}, Response{N: 1}))
	l := begin("failed", "container")
	check(l.Record(Stream{Content: capture(l, "a Traceback")}))
	finish(l)
	check(long.Record(Approval{Action: "refund"}))

	pypi := func(host string) bool { return host == "pypi.org" }
	for i, c := range []struct {
		filter   Filter
		statuses []Status
		want     string
	}{
		{Filter{Tiers: []string{"gvisor", "wasm"}}, nil, "killed long"},
		{Filter{Tenants: []string{"acme"}}, nil, "long"},
		{Filter{Tenants: []string{"other"}, Types: []string{"lookup"}}, nil, "killed"},
		{Filter{Denied: true}, nil, "killed long"},
		{Filter{Failed: true}, nil, "failed"},
		{Filter{Host: pypi}, nil, "long"},
		{Filter{Host: pypi, Types: []string{"response"}}, nil, "long"},
		{Filter{Host: pypi, Denied: true}, nil, ""},
		{Filter{Since: middle}, nil, "failed killed long"},
		{Filter{Until: middle}, nil, "posing long"},
		{Filter{Until: middle, Denied: true}, nil, ""},
		{Filter{Text: `rm -rf é"`}, nil, "posing"},
		{Filter{Text: "traceback"}, nil, "failed"},
		{Filter{Text: "argv"}, nil, ""},
		{Filter{Text: long.ID()}, nil, "long"},
		{Filter{Text: long.ID()[9:]}, nil, ""},
		{Filter{}, []Status{Running}, "long"},
		{Filter{}, []Status{Interrupted, Running}, "killed long"},
		{Filter{Denied: true}, []Status{Sealed}, ""},
	} {
		for _, limit := range []int{0, 1} {
			var got []string
			for _, sum := range must(s.Find(c.filter, c.statuses, limit)) {
				got = append(got, names[sum.ID])
			}
			want := strings.Fields(c.want)
			if limit > 0 {
				want = want[:min(limit, len(want))]
			}
			if !slices.Equal(got, want) {
				t.Errorf("case %d with the limit %d: got %q, want %q", i, limit, got, want)
			}
		}
	}

	id := newID(time.Now())
	check(os.Mkdir(filepath.Join(s.dir, id+logSuffix), 0o700))
	if got := must(s.Find(Filter{Text: "nowhere"}, nil, 0)); len(got) != 1 || got[0].Status != Tampered {
		t.Errorf("a log that can't be searched gave %v", got)
	}
}

func TestASearchFindsWhatDecodingWould(t *testing.T) {
	s := newStore(t)
	text := rapid.StringOfN(rapid.RuneFrom([]rune("xXyZ\"\\:,é É\n\u2028")), 1, 6, -1)
	rapid.Check(t, func(t *rapid.T) {
		argv := rapid.SliceOfN(text, 1, 4).Draw(t, "argv")
		values := fmt.Sprint("command ", strings.Join(argv, " "), " ")
		line, _ := finishLine(digest{}, append(startLine("command"), must(encode(Command{Argv: argv}))...))
		from := rapid.IntRange(0, len([]rune(values))-1).Draw(t, "from")
		for _, sought := range []string{text.Draw(t, "sought"), fmt.Sprintf("%.3s", string([]rune(values)[from:]))} {
			if want := strings.Contains(strings.ToLower(values), strings.ToLower(sought)); s.newSearch(sought).finds(line) != want {
				t.Fatalf("looking for %q in %s, want %v", sought, line, want)
			}
		}
	})
}
