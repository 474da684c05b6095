package audit

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
)

// The index has a line for each sealed log, with what a filter might ask of it,
// so that a search need not open every log. It only ever rules logs out. One
// whose line is missing, damaged or newer is read, so the index may be lost or
// removed at any time, and no task fails for it.
func (s *Store) indexPath() string { return filepath.Join(s.dir, "index") }

const (
	maxIndexedHosts = 32
	// anyHost stands for hosts that are too many, or too odd, to list.
	anyHost = "*"
	// These two are listed with the types, none of which can look like them.
	markDenied, markFailed = "+denied", "+failed"
)

// An indexEntry is what the index says about one log.
type indexEntry struct {
	Labels
	kinds, hosts []string
}

func (t *indexEntry) add(line []byte) {
	note := func(list *[]string, word string, when bool) {
		if when && !slices.Contains(*list, word) {
			*list = append(*list, word)
		}
	}
	kind := field(line, "type")
	t.learn(line)
	note(&t.kinds, kind, true)
	note(&t.kinds, markDenied, denied(kind, line))
	note(&t.kinds, markFailed, failed(kind, line))
	if hasHost(kind) {
		host := field(line, "host")
		if len(t.hosts) >= maxIndexedHosts || len(host) > 255 || strings.ContainsAny(host, ` \`) {
			host = anyHost
		}
		note(&t.hosts, host, true)
	}
}

// index notes a log that has just been sealed. Each line has a hash of its own, and no chain.
func (s *Store) index(id string, t indexEntry) {
	line, _ := finishLine(digest{}, withFormat(startLine("traits", "id", id, "tier", t.Tier, "tenant", t.Tenant,
		"kinds", strings.Join(t.kinds, " "), "hosts", strings.Join(t.hosts, " "))))
	if f, err := create(s.indexPath(), os.O_WRONLY|os.O_APPEND); err == nil {
		_, _ = f.Write(line) // without it, the log is read
		f.Close()
	}
}

// eachIndexed passes on the lines that this berm can rely on.
func (s *Store) eachIndexed(visit func(line []byte)) error {
	f, err := openRegular(s.indexPath())
	if err != nil {
		return err
	}
	defer f.Close()
	lines := scanLines(f)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	for lines.Scan() {
		if _, intact := follows(digest{}, lines.Bytes()); intact && checkFormat("the index", lines.Bytes()) == nil {
			visit(lines.Bytes())
		}
	}
	return lines.Err()
}

// excludedByIndex returns the tasks that the index shows not to match.
func (s *Store) excludedByIndex(f Filter, statuses []Status) map[string]bool {
	// A log can become tampered or unverifiable at any time.
	unsealed := len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s Status) bool { return s != Running && s != Interrupted })
	out := map[string]bool{}
	_ = s.eachIndexed(func(line []byte) { // what can't be read rules nothing out
		if unsealed || !f.mayMatch(line) {
			out[field(line, "id")] = true
		}
	})
	return out
}

func (f Filter) mayMatch(indexed []byte) bool {
	kinds := " " + field(indexed, "kinds") + " "
	has := func(kind string) bool { return strings.Contains(kinds, " "+kind+" ") }
	return (!f.Denied || has(markDenied)) && (!f.Failed || has(markFailed)) &&
		(len(f.Types) == 0 || slices.ContainsFunc(f.Types, has)) &&
		f.admits(Labels{field(indexed, "tier"), field(indexed, "tenant")}) &&
		(f.Host == nil || slices.ContainsFunc(strings.Split(field(indexed, "hosts"), " "), func(host string) bool { return host == anyHost || f.Host(host) }))
}

// sweepIndex drops the lines of logs that are gone, since they name tenants and
// hosts. It may also drop that of a task that is sealed meanwhile.
func (p *pruner) sweepIndex() error {
	if p.opts.DryRun || len(p.gone) == 0 {
		return nil
	}
	atomicfile.RemoveStale(p.store.indexPath())
	err := atomicfile.Stream(p.store.indexPath(), 0o600, func(w io.Writer) error {
		out := bufio.NewWriter(w)
		err := p.store.eachIndexed(func(line []byte) {
			if id := field(line, "id"); !p.gone[id] && p.tasks[id].pruning == nil {
				_, _ = out.Write(line) // Flush has the error
			}
		})
		return errors.Join(err, out.Flush())
	})
	if err != nil {
		return remove(p.store.indexPath()) // pruning must work on a full disk
	}
	return nil
}
