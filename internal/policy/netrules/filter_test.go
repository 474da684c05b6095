package netrules

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// The model compares spellings, and knows nothing of how rules are held.
func TestAFilterPassesExactlyWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	names := []string{"a.test", "x.a.test", "y.x.a.test", "b.test", "xa.test"}
	patterns, ports := append([]string{"*.a.test", "*.x.a.test"}, names...), []int{443, 5432}
	covers := func(pattern, name string) bool {
		return pattern == name || pattern[0] == '*' && strings.HasSuffix(name, pattern[1:])
	}
	type entry struct {
		host string
		port int // 0 is any
	}
	entries := func(ports ...int) *rapid.Generator[[]entry] {
		return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) entry {
			return entry{rapid.SampledFrom(patterns).Draw(t, "host"), rapid.SampledFrom(ports).Draw(t, "port")}
		}), 1, 4)
	}
	spell := func(list []entry) (texts []string) {
		for _, e := range list {
			texts = append(texts, strings.TrimSuffix(e.host+":"+strconv.Itoa(e.port), ":0"))
		}
		return texts
	}
	has := func(list []entry, e entry) bool {
		return slices.ContainsFunc(list, func(wide entry) bool {
			return covers(wide.host, e.host) && (wide.port == e.port || wide.port*e.port == 0)
		})
	}
	rapid.Check(t, func(t *rapid.T) {
		wide, asked := entries(ports...).Draw(t, "ceiling"), entries(0, 443, 5432).Draw(t, "asked")
		ceiling, err := policy.Default().With(policy.Overrides{Allow: spell(wide)})
		if err != nil {
			t.Fatal(err)
		}
		f, err := NewFilter(ceiling, Narrowing{Allow: spell(asked)})
		if beyond := slices.ContainsFunc(asked, func(e entry) bool { return !has(wide, e) }); beyond != (errcode.Of(err) == errcode.Forbidden) {
			t.Fatalf("the error is %v", err)
		} else if beyond {
			return
		}
		for _, name := range names {
			for _, port := range ports {
				host, _ := policy.ParseHost(name)
				route, d := Connect(ceiling, host, port)
				if d == nil {
					d = f.Connect(route)
				}
				if e := (entry{name, port}); (d == nil) != (has(wide, e) && has(asked, e)) {
					t.Fatalf("%v gives %v", e, d)
				}
			}
		}
	})
}

func TestAHeaderCannotUndoWhatWasChecked(t *testing.T) {
	t.Parallel()
	ceiling, _, _ := route(t, "network: {allow: [a.test, {host: pinned.test, inspect: false}]}", "a.test", 443)
	set := func(host, name, value string) error {
		_, err := NewFilter(ceiling, Narrowing{Headers: map[string]map[string]string{host: {name: value}}})
		return err
	}
	testenv.Check(t, set("A.test.", "x-api-key", "k"))
	for _, name := range []string{"HOST", "Content_Length", "transfer-encoding", "X-HTTP-Method-Override", "Range", "Accept-Encoding"} {
		testenv.Refused(t, set("a.test", name, "v"), "would change what the policy has checked")
	}
	testenv.Refused(t, set("a.test", "A", "v\r\nHost: b.test"), "not printable")
	testenv.Refused(t, set("a.test", "A: b", "v"), "not the name")
	testenv.Refused(t, set("b.test", "A", "v"), "doesn't allow b.test")
	testenv.Refused(t, set("pinned.test", "A", "v"), "doesn't inspect")
}

func TestANarrowingComesDownToALowerCeiling(t *testing.T) {
	t.Parallel()
	ceiling, err := policy.Default().With(policy.Overrides{Allow: []string{"a.test", "b.test"}})
	if err != nil {
		t.Fatal(err)
	}
	for asked, want := range map[string]string{"": "a.test b.test", "a.test gone.test": "a.test", "gone.test": ""} {
		n := Narrowing{Allow: strings.Fields(asked), Headers: map[string]map[string]string{"gone.test": {"A": "b"}}}
		f, err := NewFilter(ceiling, n.Within(ceiling))
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"a.test", "b.test"} {
			host, _ := policy.ParseHost(name)
			route, _ := Connect(ceiling, host, 443)
			if d := f.Connect(route); (d == nil) != strings.Contains(want, name) {
				t.Errorf("having asked for %q, %s gives %v", asked, name, d)
			}
		}
	}
}
