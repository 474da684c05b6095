//go:build cpython

package cpython

import (
	"flag"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Go's -parallel follows the number of cores, but these modules mostly sleep.
var jobs = flag.Int("jobs", 6, "how many of CPython's test modules to run at a time")

var tier = flag.String("tier", "container", "the tier to compare with no sandbox")

func TestSameInsideAsOutside(t *testing.T) {
	bermPath(t)
	// Importing a test module would write to the working directory.
	const installed = "import importlib.util; assert importlib.util.find_spec('test.test_os')"
	if out, err := exec.Command(python, "-c", installed).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%sOn Debian 12: apt-get install libpython3.11-testsuite", err, out)
	}
	text, err := os.ReadFile(*tier + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	known, err := parseDifferences(string(text))
	if err != nil {
		t.Fatalf("%s.txt: %v", *tier, err)
	}

	modules := quickModules
	if !testing.Short() {
		modules = slices.Concat(slowModules, quickModules)
	}
	var wg sync.WaitGroup
	slots := make(chan struct{}, max(*jobs, 1))
	for _, module := range modules {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			t.Run(module, func(t *testing.T) {
				out := runModule(t, "outside", outside, module)
				in := runModule(t, "inside", inside, module)
				compare(t, known, out, in)
			})
		})
	}
	wg.Wait()
}

func runModule(t *testing.T, where string, run side, module string) results {
	cases, err := run(t, regrtest(module, "--list-cases")).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: listing the cases: %v\n%s", where, err, tail(string(cases)))
	}
	if name := forbidden.Find(cases); name != nil {
		t.Fatalf("%s: not running %s, which has a case that must be excluded: %s", where, module, name)
	}

	start := time.Now()
	// The timeout makes a hang end with Python's tracebacks.
	cmd := run(t, regrtest(module, "--verbose", "--timeout", "300"))
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	exit := cmd.Run()
	log := "stdout:\n" + tail(stdout.String()) + "\nstderr:\n" + tail(stderr.String())
	all, err := parseResults(stdout.String())
	switch {
	case err != nil:
		t.Fatalf("%s: %v (exit: %v)\n%s", where, err, exit, log)
	case all.count(pass)+all.count(fail) == 0:
		t.Fatalf("%s: ran no tests\n%s", where, log)
	case exit != nil && all.count(fail) == 0:
		t.Fatalf("%s: %v, though no case failed\n%s", where, exit, log)
	}
	t.Logf("%s: %v in %.1fs", where, all, time.Since(start).Seconds())
	return all
}

func compare(t *testing.T, known []difference, outside, inside results) {
	either := maps.Clone(outside)
	maps.Copy(either, inside)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		out, in := outside.outcome(name), inside.outcome(name)
		if out == in {
			if out == fail {
				t.Logf("fails on both sides: %s", name)
			}
			continue
		}
		if i := slices.IndexFunc(known, func(d difference) bool { return d.covers(name, out, in) }); i >= 0 {
			t.Logf("explained: %s %s %s: %s", name, out, in, known[i].explanation)
			continue
		}
		t.Errorf("not in %s.txt: %s %s %s\noutside: %s\ninside: %s",
			*tier, name, out, in, outside[name].detail, inside[name].detail)
	}
}

func tail(log string) string {
	lines := strings.Split(log, "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "\n")
}
