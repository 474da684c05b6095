//go:build cpython

package cpython

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
)

// A difference is one pattern's line in a tier's file.
type difference struct {
	pattern         string
	outside, inside []string
	explanation     string
}

// covers needs the outcomes to match too, so that an excuse for a skip doesn't
// hide a later failure.
func (d difference) covers(name, outside, inside string) bool {
	matched, _ := path.Match(d.pattern, name)
	return matched && slices.Contains(d.outside, outside) && slices.Contains(d.inside, inside)
}

func parseDifferences(text string) ([]difference, error) {
	var all []difference
	entry := 0 // The index of the first pattern that the next explanation is for.
	for i, line := range strings.Split(text, "\n") {
		switch fields := strings.Fields(line); {
		case len(fields) == 0 || line[0] == '#':
		case line[0] == ' ' || line[0] == '\t':
			for j := entry; j < len(all); j++ {
				all[j].explanation = strings.TrimSpace(all[j].explanation + " " + strings.TrimSpace(line))
			}
		default:
			d, err := parseDifference(fields)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
			if len(all) > 0 && all[entry].explanation != "" {
				entry = len(all)
			}
			all = append(all, d)
		}
	}
	if len(all) > 0 && all[entry].explanation == "" {
		return nil, fmt.Errorf("%s has no explanation", all[entry].pattern)
	}
	return all, nil
}

func parseDifference(fields []string) (difference, error) {
	if len(fields) != 3 {
		return difference{}, errors.New("want PATTERN OUTSIDE INSIDE")
	}
	d := difference{pattern: fields[0], outside: strings.Split(fields[1], "|"), inside: strings.Split(fields[2], "|")}
	for _, outcome := range slices.Concat(d.outside, d.inside) {
		if !slices.Contains([]string{pass, fail, skip, absent}, outcome) {
			return d, fmt.Errorf("%q is not pass, fail, skip or absent", outcome)
		}
	}
	_, err := path.Match(d.pattern, "")
	return d, err
}

func TestParseDifferences(t *testing.T) {
	all, err := parseDifferences("# comment\nm.A.* pass skip|absent\nm.B.x pass fail\n  one\n  two\n\nm.C.* skip pass\n\tthree\n")
	if err != nil || len(all) != 3 || all[0].explanation != "one two" || all[2].explanation != "three" {
		t.Fatalf("got %v, %v", all, err)
	}
	if d := all[0]; !d.covers("m.A.x", pass, absent) || d.covers("m.A.x", pass, fail) || d.covers("m.B.x", pass, skip) {
		t.Errorf("%v covers the wrong cases", d)
	}
	for _, bad := range []string{"m.* pass skip\n", "m.* pass\n why\n", "m.* pass ok\n why\n", "m.[ pass skip\n why\n"} {
		if _, err := parseDifferences(bad); err == nil {
			t.Errorf("accepted %q", bad)
		}
	}
}
