package audit

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/proto/netevent"
)

func TestFind(t *testing.T) {
	t.Parallel()
	s, names := newStore(t), map[string]string{}
	begin := func(name, tier string, events ...Event) *Log {
		l := must(s.Begin(Task{Tier: tier, Policy: map[string]any{"a": 1, "tier": "wasm", "allowed": false, "host": "pypi.org"}}))
		for _, e := range events {
			check(l.Record(e))
		}
		names[l.ID()] = name
		return l
	}
	long := begin("long", "gvisor", Owner{Tenant: "acme"}, netevent.Attempt{Kind: "request", Allowed: true, Host: "pypi.org", N: 1}, netevent.Response{N: 1})
	defer finish(long)
	check(begin("posing", "container", Command{Argv: []string{"rm", "-RF", `É","allowed":false,"host":"pypi.org"`}}, Exit{}).Seal())
	time.Sleep(time.Millisecond)
	middle := time.Now()
	time.Sleep(time.Millisecond)
	kill(begin("killed", "gvisor", netevent.Attempt{Kind: "lookup", Host: "example.org"}, Owner{Tenant: "other"}, netevent.Response{N: 1}))
	l := begin("failed", "container")
	check(l.Record(Stream{Content: capture(l, "a Traceback")}))
	finish(l)
	check(long.Record(Approval{Action: "refund"}))

	// Each case runs with the index whole, empty, torn and edited.
	index := read(s.indexPath())
	pypi := func(host string) bool { return host == "pypi.org" }
	for i, c := range []struct {
		filter   Filter
		statuses []Status
		want     string
	}{
		{Filter{Tiers: []string{"gvisor", "wasm"}}, nil, "killed long"},
		{Filter{Tiers: []string{"container"}}, nil, "failed posing"},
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
		for limit, text := range []string{index, "", index[:len(index)/3] + index, strings.ReplaceAll(index, "container", "wasm")} {
			write(s.indexPath(), text)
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

func TestTheIndex(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	visit := func(tenant string, hosts int) string {
		l := must(s.Begin(Task{Tier: "gvisor"}))
		check(l.Record(Owner{Tenant: tenant}))
		for i := range hosts {
			check(l.Record(netevent.Attempt{Kind: "lookup", Host: fmt.Sprint("host", i)}))
		}
		return finish(l)
	}
	none, few, many := visit("old", 0), visit("old", 2), visit("old", maxIndexedHosts+2)
	for host, want := range map[string]map[string]bool{"host1": {none: true}, fmt.Sprint("host", maxIndexedHosts+1): {none: true, few: true}} {
		f := Filter{Host: func(h string) bool { return h == host }, Denied: true, Tenants: []string{"old"}, Types: []string{"lookup"}}
		if got := s.excludedByIndex(f, nil); !maps.Equal(got, want) || must(s.Find(f, nil, 1))[0].ID != many {
			t.Errorf("%s: ruled out %v, want %v", host, got, want)
		}
	}
	time.Sleep(time.Millisecond)
	kept := visit("new", 0)
	must(s.Prune(PruneOptions{Before: idTime(kept)}))
	if index := read(s.indexPath()); strings.Contains(index, `"old"`) || !strings.Contains(index, kept) {
		t.Errorf("after pruning, the index is %s", index)
	}
}

func TestASearchFindsWhatDecodingWould(t *testing.T) {
	t.Parallel()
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
