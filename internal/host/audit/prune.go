package audit

import (
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/filelock"
)

// PruneOptions say what to prune.
type PruneOptions struct {
	// Before selects the tasks whose last event is earlier.
	Before time.Time
	// DryRun reports without changing anything.
	DryRun bool
	// Force also prunes tampered records, which the ledger then says they
	// were, and goes ahead on a broken ledger.
	Force bool
	// Keep, if not nil, lists sealed records that are still in use, as a paused sandbox's is.
	Keep func() ([]string, error)
}

// A PruneReport says what was removed, or on a dry run would be.
type PruneReport struct {
	// Removed has each record's finding from before its removal.
	Removed []Finding
	// Refused are old enough, but stay because they don't verify.
	Refused []Finding
	// Items and Bytes count the content that nothing refers to any more.
	Items int
	Bytes int64
	// Gone has every record that the ledger says was pruned, by this call or an earlier one.
	Gone map[string]bool
}

// Prune removes old records, never one that is in use, and then the content that
// no log refers to. If it is stopped, all still verifies and the next call
// finishes the work. After an error the report covers what was done.
func (s *Store) Prune(opts PruneOptions) (*PruneReport, error) {
	p := &pruner{verifier: s.newVerifier(nil, nil), opts: opts, gone: map[string]bool{}, report: PruneReport{Gone: map[string]bool{}}}
	if _, err := os.Stat(s.dir); errors.Is(err, fs.ErrNotExist) {
		return &p.report, nil
	}
	return &p.report, withLock(s.dir, filelock.Exclusive, func() error {
		ids, err := p.ids()
		if err != nil {
			return err
		}
		if len(p.problems) > 0 && !opts.Force {
			return p.broken("Nothing was pruned. See all that is wrong with `berm audit verify`, and prune anyway with --force.")
		}
		used, err := p.inUse(ids)
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(ids, pruneBatch) {
			if err := p.pruneSome(batch, used); err != nil {
				return err
			}
		}
		if err := errors.Join(p.sweepIndex(), p.sweepPartials()); err != nil {
			return err
		}
		return p.sweepContent()
	})
}

type pruner struct {
	*verifier
	opts   PruneOptions
	signer *ecdsa.PrivateKey
	gone   map[string]bool // removed, or on a dry run as if removed
	report PruneReport
}

func (p *pruner) hasLog(id string) bool {
	_, err := os.Lstat(p.store.logPath(id))
	return !p.gone[id] && !errors.Is(err, fs.ErrNotExist)
}

// pruneBatch is how many prunings share one sync of the ledger.
const pruneBatch = 256

// pruneSome puts the entries on the disk first, so that a missing log is never unexplained.
// If an entry can't be written, it still removes the logs before it.
func (p *pruner) pruneSome(ids []string, used map[string]bool) (err error) {
	var noted []Finding
	for _, id := range ids {
		// Earlier prunings are left to Verify, or each would be checked daily for ever.
		if p.tasks[id].pruning != nil && !p.hasLog(id) {
			p.report.Gone[id] = true
		} else if err == nil && !used[id] && idTime(id).Before(p.opts.Before) {
			noted, err = p.note(noted, id)
		}
	}
	if len(noted) > 0 && !p.opts.DryRun {
		if err := p.store.syncLedger(); err != nil {
			return p.store.unwritable(err)
		}
	}
	for _, f := range noted {
		if !p.opts.DryRun {
			if err := remove(p.store.logPath(f.ID)); err != nil {
				return err
			}
			p.report.Gone[f.ID] = true
		}
		p.gone[f.ID] = true
		p.report.Removed = append(p.report.Removed, f)
	}
	return err
}

// note adds a record to the list, and its pruning to the ledger, if it is to be pruned.
func (p *pruner) note(list []Finding, id string) ([]Finding, error) {
	f, err := p.verify(id)
	switch {
	case err != nil || f.Status == "" || f.running || !f.last.Before(p.opts.Before):
		return list, err
	case f.Status == Unverifiable || f.Status == Tampered && !p.opts.Force:
		p.report.Refused = append(p.report.Refused, f)
		return list, nil
	case p.opts.DryRun || f.Status == Pruned:
		return append(list, f), nil
	}
	if p.signer == nil {
		if p.signer, err = p.store.readKey(); err != nil {
			return list, fmt.Errorf("a pruning must be signed: %w", err)
		}
	}
	if err := p.store.withLedger(func(l *ledger) error { return l.note(typePrune, f.ID, p.signer, "was", string(f.Status)) }); err != nil {
		return list, p.store.unwritable(err)
	}
	return append(list, f), nil
}

func (p *pruner) discard(path string) error {
	if info, err := os.Lstat(path); err == nil {
		p.report.Items++
		p.report.Bytes += info.Size()
	}
	if p.opts.DryRun {
		return nil
	}
	return remove(path)
}

func (p *pruner) sweepPartials() error {
	all, err := names(p.store.partialDir())
	for _, name := range all {
		if id, _, _ := strings.Cut(name, "."); err == nil && validID(id) && !p.hasLog(id) {
			err = p.discard(filepath.Join(p.store.partialDir(), name))
		}
	}
	return err
}

// sweepBatch bounds how long a task can wait to record its output.
const sweepBatch = 512

// sweepContent reads all the logs without a lock. Under the lock, which keeps
// tasks from naming content, it rereads only those that may have grown.
func (p *pruner) sweepContent() error {
	stored, err := names(p.store.contentDir())
	if err != nil || len(stored) == 0 {
		return err
	}
	ids, err := p.ids()
	if err != nil {
		return err
	}
	known := len(p.opened)
	named := map[string]bool{}
	running, err := p.mark(named, ids)
	if err != nil {
		return err
	}
	stored = slices.DeleteFunc(stored, func(name string) bool {
		_, isAddress := parseDigest(name)
		return named[name] || !isAddress
	})
	for batch := range slices.Chunk(stored, sweepBatch) {
		err := withLock(p.store.contentDir(), filelock.Exclusive, func() (err error) {
			if err := p.catchUp(); err != nil {
				return err
			}
			running, err = p.mark(named, append(running, p.opened[known:]...))
			known = len(p.opened)
			for _, name := range batch {
				if err == nil && !named[name] {
					err = p.discard(filepath.Join(p.store.contentDir(), name))
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// mark adds the content that the logs name, and returns those still running.
func (p *pruner) mark(named map[string]bool, ids []string) (running []string, err error) {
	for _, id := range ids {
		if p.gone[id] {
			continue
		}
		r, err := p.store.readLog(id, func(line []byte) error {
			for _, address := range references(line) {
				named[address.String()] = true
			}
			return nil
		})
		if err != nil && !absent(err) {
			return nil, fmt.Errorf("unused content was kept, because task %s may need it: %w", id, err)
		}
		if r.running {
			running = append(running, id)
		}
	}
	return running, nil
}
