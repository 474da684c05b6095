//go:build cpython

package cpython

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const (
	pass   = "pass"
	fail   = "fail"
	skip   = "skip"
	absent = "absent"
)

type result struct{ outcome, detail string }

// results are one module's, by the case's full name.
type results map[string]result

func (r results) outcome(name string) string { return cmp.Or(r[name].outcome, absent) }

func (r results) count(outcome string) (n int) {
	for _, result := range r {
		if result.outcome == outcome {
			n++
		}
	}
	return n
}

func (r results) String() string {
	return fmt.Sprintf("%d pass, %d fail, %d skip", r.count(pass), r.count(fail), r.count(skip))
}

var (
	// A case's entry runs from its heading to the next, since the case may print
	// anything between its name and its verdict.
	caseHeading  = regexp.MustCompile(`(?m)^\w+ \(([\w.]+)\)(?: \.\.\. |$)`)
	skipVerdict  = regexp.MustCompile(`(?m)(?:^| \.\.\. )skipped (['"].*)$`)
	failureBlock = regexp.MustCompile(`(?m)^={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): \w+ \(([\w.]+)\).*\n(?:[^=\n].*\n)*`)
	closingCount = regexp.MustCompile(`(?m)^Ran (\d+) tests? in `)
)

// parseResults reads regrtest's verbose output. Its JUnit report would be easier
// to read, but omits the failures of subtests and class fixtures, and the
// buffering that comes with it can crash the runner when a threaded case fails.
func parseResults(log string) (results, error) {
	closing := closingCount.FindAllStringSubmatch(log, -1)
	if closing == nil {
		return nil, errors.New("the tests didn't run to their end")
	}
	all, started := results{}, 0
	headings := caseHeading.FindAllStringSubmatchIndex(log, -1)
	for i, heading := range headings {
		name, entry := log[heading[2]:heading[3]], log[heading[0]:]
		if i+1 < len(headings) {
			entry = log[heading[0]:headings[i+1][0]]
		}
		if !strings.HasPrefix(entry, "setUp") && !strings.HasPrefix(entry, "tearDown") {
			started++
		}
		if reason := skipVerdict.FindStringSubmatch(entry); reason != nil {
			all[name] = result{skip, reason[1]}
		} else {
			all[name] = result{outcome: pass}
		}
	}
	for _, block := range failureBlock.FindAllStringSubmatch(log, -1) {
		all[block[1]] = result{fail, block[0]}
	}
	// There may be more: failing again in its clean-up gives a case a second heading.
	if ran, _ := strconv.Atoi(closing[len(closing)-1][1]); started < ran {
		return nil, fmt.Errorf("%d tests ran, but the log names %d", ran, started)
	}
	return all, nil
}

func TestParseResults(t *testing.T) {
	rule := strings.Repeat("=", 70)
	log := `ok (m.C.ok) ... noise
ok
documented (m.C.documented)
What it does ... skipped 'no'
failed (m.C.failed) ... FAIL
subtest (m.C.subtest) ... noise
  subtest (m.C.subtest) (n=1) ... skipped 'no'
  subtest (m.C.subtest) (n=2) ... ERROR
setUpClass (m.D) ... ERROR

` + rule + "\nFAIL: failed (m.C.failed)\nwhy\n\n" +
		rule + "\nERROR: subtest (m.C.subtest) (n=2)\nwhy\n\n" +
		rule + "\nERROR: setUpClass (m.D)\nwhy\n\n"
	got, err := parseResults(log + "Ran 4 tests in 1s\n")
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{"m.C.ok": pass, "m.C.documented": skip, "m.C.failed": fail, "m.C.subtest": fail, "m.D": fail}
	if !maps.EqualFunc(got, want, func(r result, outcome string) bool { return r.outcome == outcome }) {
		t.Errorf("got %#v, want %v", got, want)
	}
	for _, bad := range []string{log, "ok (m.C.ok) ... ok\nRan 2 tests in 1s\n"} {
		if _, err := parseResults(bad); err == nil {
			t.Errorf("accepted %q", bad)
		}
	}
}
