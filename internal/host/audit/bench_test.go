package audit

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/netevent"
)

// childCold records what `berm run -- true` does, and prints how long it took.
func childCold(home string) {
	started := time.Now()
	l := must(must(Open(home)).Begin(Task{Version: "1", Tier: "container"}))
	begun := time.Now()
	check(l.Record(Command{N: 1, Argv: []string{"true"}}))
	check(l.Record(Stream{Command: 1, Name: "stdout", Content: must(l.Capture().Close())}))
	check(l.Record(Exit{Command: 1}))
	check(l.Record(End{}))
	recorded := time.Now()
	check(l.Seal())
	fmt.Println(begun.Sub(started).Microseconds(), recorded.Sub(begun).Microseconds(), time.Since(recorded).Microseconds())
}

// BenchmarkColdTask uses a new process each time, because first uses are most
// of the cost. It reports medians.
func BenchmarkColdTask(b *testing.B) {
	home := b.TempDir()
	run(must(Open(home)), "make the key")
	samples := map[string][]float64{}
	for b.Loop() {
		var begin, events, seal float64
		must(fmt.Sscan(string(must(child("cold", home).Output())), &begin, &events, &seal))
		for name, v := range map[string]float64{"begin": begin, "events": events, "seal": seal, "total": begin + events + seal} {
			samples[name] = append(samples[name], v)
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, s := range samples {
		slices.Sort(s)
		b.ReportMetric(s[len(s)/2], name+"-µs")
	}
}

func BenchmarkCapture(b *testing.B) {
	l := must(must(Open(b.TempDir())).Begin(Task{}))
	defer finish(l)
	c, chunk := l.Capture(), make([]byte, 64<<10)
	b.SetBytes(int64(len(chunk)))
	for b.Loop() {
		must(c.Write(chunk))
	}
	must(c.Close())
}

var (
	benchRecords = flag.Int("records", 100_000, "how many records BenchmarkManyRecords makes")
	benchHome    = flag.String("home", "", "a state folder in which BenchmarkManyRecords keeps them between runs")
)

// recordMany makes tasks of a real one's size. Each has output of its own, one in
// ten is a tenant's and makes a request, and one in ten thousand is denied another.
func recordMany(s *Store, n int) {
	filler := strings.Repeat("of about a real one's length; ", 22)
	for i := len(must(s.IDs())); i < n; i++ {
		l := must(s.Begin(Task{Version: "1", Tier: "container", Policy: map[string]string{"a": filler}, Plan: map[string]string{"a": filler}}))
		check(l.Record(Command{N: 1, Argv: []string{"python3", "-c", fmt.Sprintf("print(%d ** 2)", i)}, User: "user", Dir: "/home/user"}))
		if i%10 == 0 {
			check(l.Record(Owner{Tenant: "acme", Key: "k"}))
			check(l.Record(netevent.Attempt{Kind: "request", Allowed: true, Host: "pypi.org", Port: 443, N: 1, Method: "GET", Path: "/simple/"}))
			check(l.Record(netevent.Response{N: 1, Status: 200}))
		}
		if i%10_000 == 0 {
			check(l.Record(netevent.Attempt{Kind: "lookup", Host: "example.org", Reason: "no rule"}))
		}
		check(l.Record(Stream{Command: 1, Name: "stdout", Content: capture(l, fmt.Sprintln(i*i))}))
		check(l.Record(Stream{Command: 1, Name: "stderr", Content: capture(l, "")}))
		check(l.Record(Exit{Command: 1, Reason: "exited"}))
		check(l.Record(End{Reason: "closed"}))
		check(l.Seal())
	}
}

// BenchmarkManyRecords times what the commands do with a large store, and reports the CPU time too.
func BenchmarkManyRecords(b *testing.B) {
	s := must(Open(cmp.Or(*benchHome, b.TempDir())))
	recordMany(s, *benchRecords)
	ids := must(s.IDs())
	find := func(f Filter, statuses ...Status) func() { return func() { must(s.Find(f, statuses, 50)) } }
	for _, c := range []struct {
		name string
		do   func()
	}{
		{"list", func() { _, _, err := s.List(50); check(err) }},
		{"list-common", find(Filter{Tenants: []string{"acme"}})},
		{"list-running", find(Filter{}, Running)},
		{"list-rare", find(Filter{Denied: true})},
		{"list-recent-text", find(Filter{Text: "segmentation fault", Since: idTime(ids[len(ids)/100])})},
		{"list-absent-text", find(Filter{Text: "segmentation fault"})},
		{"list-all", func() { _, _, err := s.List(0); check(err) }},
		{"show-last", func() { must(s.Verify(VerifyOptions{ID: must(s.Resolve("last"))})) }},
		{"start-tail", func() { check(must(s.FollowNew(Filter{})).Close()) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			before := cpuTime()
			for b.Loop() {
				c.do()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.Elapsed().Milliseconds())/float64(b.N), "ms")
			b.ReportMetric(float64((cpuTime()-before).Milliseconds())/float64(b.N), "cpu-ms")
		})
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
