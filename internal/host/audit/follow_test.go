package audit

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// heard gathers the lines of each task.
type heard map[string]string

func (h heard) add(news Update) error {
	if news.Lost == "" {
		h[news.Task] += string(news.Line) + "\n"
	}
	return nil
}

// kinds reads the news so far.
func kinds(f *Follower) string {
	var all []string
	check(f.Read(func(news Update) error {
		all = append(all, news.Type+string(news.Lost))
		return nil
	}))
	return strings.Join(all, " ")
}

func expectNews(t *testing.T, f *Follower, want string) {
	t.Helper()
	if got := kinds(f); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// Tasks start, write, end and die, while the follower stops at any event and comes back from its bookmark.
func TestAFollowerLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	stop := errors.New("stop")
	rapid.Check(t, func(rt *rapid.T) {
		s, got := newStore(t), heard{}
		filter := Filter{Tenants: rapid.SampledFrom([][]string{nil, {"acme"}}).Draw(rt, "tenants")}
		b := must(s.Bookmark("test"))
		must(0, b.Hold())
		defer b.Close()
		f := must(b.Follow(filter))
		var running []*Log
		owners := map[string]string{}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 99), 5, 24).Draw(rt, "steps") {
			switch verb, n := step%10, step/10; {
			case verb < 2 || len(running) == 0:
				running = append(running, must(s.Begin(Task{Tier: "gvisor"})))
			case verb < 5:
				l := running[n%len(running)]
				if check(l.Record(Command{N: n})); owners[l.ID()] == "" && verb > 2 {
					owners[l.ID()] = []string{"acme", "other"}[verb-3]
					check(l.Record(Owner{Tenant: owners[l.ID()]}))
				}
			case verb < 7:
				[]func(*Log) string{finish, kill}[verb-5](running[n%len(running)])
				running = slices.Delete(running, n%len(running), n%len(running)+1)
			default:
				err := f.Read(func(news Update) error {
					if check(got.add(news)); n == 0 {
						return stop
					}
					n--
					return nil
				})
				if !errors.Is(err, stop) {
					check(err)
				}
				if verb == 9 {
					check(b.Save(f))
					f = must(b.Follow(filter))
				}
			}
		}
		for _, l := range running {
			finish(l)
		}
		check(f.Read(got.add))
		want := heard{}
		for _, id := range must(s.IDs()) {
			if among(filter.Tenants, owners[id]) {
				want[id] = read(s.logPath(id))
			}
		}
		if !reflect.DeepEqual(got, want) || len(f.at.logs) > 0 {
			rt.Fatalf("got %v, want %v; still following %v", got, want, f.at.logs)
		}
	})
}

// The follower starts before the folder is there, and reads only when Wait says so.
func TestAFollowerKeepsUpWithWriters(t *testing.T) {
	t.Parallel()
	const writers, each = 4, 10
	s, got, seals := newStore(t), heard{}, 0
	f := must(s.FollowNew(Filter{}))
	defer f.Close()
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for range each {
				l := start(s, "x")
				time.Sleep(gather)
				finish(l)
			}
		})
	}
	for seals < writers*each {
		check(f.Wait(t.Context()))
		check(f.Read(func(news Update) error {
			if news.Type == typeSeal {
				seals++
			}
			return got.add(news)
		}))
	}
	group.Wait()
	for _, id := range must(s.IDs()) {
		if want := read(s.logPath(id)); got[id] != want {
			t.Errorf("got %s, want %s", got[id], want)
		}
	}
}

func TestWhereAFollowerStarts(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	run(s, "over")
	kill(start(s, "dead"))
	l := start(s, "running")
	time.Sleep(time.Millisecond) // times are stored in microseconds
	since := time.Now()
	time.Sleep(time.Millisecond)
	check(l.Record(Signal{}))
	fresh, one := must(s.FollowNew(Filter{})), must(s.FollowTask(l.ID(), Filter{}))
	expectNews(t, fresh, "")
	expectNews(t, one, "task command stream signal")
	if one.Done() {
		t.Error("done with a running task")
	}
	finish(l)
	kill(start(s, "new"))
	expectNews(t, fresh, "exit seal task command stream interrupted")
	expectNews(t, must(s.Follow(Filter{Since: since})), "signal exit seal task command stream interrupted")
	if expectNews(t, one, "exit seal"); !one.Done() {
		t.Error("not done with a sealed task")
	}
}

func TestAFollowerWaitsForTheRestOfALine(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	l := must(s.Begin(Task{}))
	f := must(s.Follow(Filter{}))
	line, _ := finishLine(l.hash, startLine("signal"))
	must(l.file.Write(line[:20]))
	expectNews(t, f, "task")
	must(l.file.Write(append(line[20:], line[:20]...)))
	expectNews(t, f, "signal")
	kill(l)
	expectNews(t, f, "interrupted")

	// The next task overwrites what a kill left of an entry.
	write(s.ledgerPath(), read(s.ledgerPath())+`{"type":"open","time":"`)
	expectNews(t, f, "")
	run(s, "pruned unread")
	pruneAll(s)
	run(s, "x")
	expectNews(t, f, "pruned task command stream exit seal")
}

func TestBookmarks(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	run(s, "x")
	for _, name := range []string{"", "../x", "a/b", "a.b"} {
		_, err := s.Bookmark(name)
		expectError(t, err, "a cursor's name")
	}
	b := must(s.Bookmark("one"))
	must(0, b.Hold())
	defer b.Close()
	err := must(s.Bookmark("one")).Hold()
	expectError(t, err, "another export")
	f := must(b.Follow(Filter{}))
	kinds(f)
	check(b.Save(f))
	expect(t, s, map[string]Status{must(s.Resolve("last")): Sealed})

	saved := read(b.path)
	for text, reason := range map[string]string{
		"": "damaged",
		strings.Replace(saved, `"format":1`, `"format":2`, 1):             "upgrade berm",
		strings.Replace(saved, `{}`, `{"../x":{}}`, 1):                    "damaged",
		strings.Replace(saved, `{}`, `{"`+newID(time.Now())+`":null}`, 1): "damaged",
	} {
		write(b.path, text)
		_, err = b.Follow(Filter{})
		expectError(t, err, reason)
	}

	write(b.path, saved)
	check(errors.Join(os.Remove(s.ledgerPath()), os.Remove(s.headPath()), os.Remove(s.keyPath)))
	run(s, "in a new ledger")
	run(s, "that is longer")
	_, err = b.Follow(Filter{})
	expectError(t, err, "cut or replaced")
	expectError(t, f.Read(nil), "cut or replaced")
}
