package audit

import (
	"fmt"
	"slices"
	"testing"
	"time"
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
