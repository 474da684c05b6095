package audit

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/filelock"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// A ledgerState is the ledger as read so far, and what is wrong with it.
type ledgerState struct {
	store *Store
	// anchor is a head from elsewhere that the reading has yet to meet.
	anchor *Head

	read     Head
	lines    int
	torn     bool
	tasks    map[string]taskLedgerInfo
	opened   []string // ids, in the ledger's order
	problems []string
	strays   []string // files that only pose as logs
}

// taskLedgerInfo is what the ledger says about one task.
type taskLedgerInfo struct {
	entries int
	opening digest // the hash of the entry; zero if there is none
	seal    digest // the hash of the log's last line; zero if there is none
	pruning *pruning
}

type pruning struct {
	time, was string
	signature signature
}

func (s *Store) newLedgerState(anchor *Head) *ledgerState {
	return &ledgerState{store: s, anchor: anchor, tasks: map[string]taskLedgerInfo{}}
}

// maxProblems keeps a file of garbage from burying the rest of a report.
const maxProblems = 10

func addProblem(problems *[]string, format string, args ...any) {
	problem := termsafe.Line(fmt.Sprintf(format, args...))
	if len(*problems) < maxProblems && !slices.Contains(*problems, problem) {
		*problems = append(*problems, problem)
	}
}

func (h *ledgerState) broken(remedy string) error {
	return errhint.With(errors.New("the ledger does not verify: "+h.problems[0]), remedy)
}

// catchUp reads the entries that were added since the last call.
func (h *ledgerState) catchUp() error { return h.withEnd(h.readTo) }

// withEnd passes the ledger and its end to read, if there is a ledger.
func (h *ledgerState) withEnd(read func(*os.File, ledgerEnd) error) error {
	f, err := h.openLedger()
	if f == nil {
		return err
	}
	defer f.Close()
	end, err := h.findEnd(f)
	if err != nil {
		return err
	}
	return read(f, end)
}

func (h *ledgerState) readTo(f *os.File, end ledgerEnd) error {
	// Writers never touch what lies before the end, so this needs no lock.
	lines := scanLines(io.NewSectionReader(f, h.read.size, max(0, end.size-h.read.size)))
	for lines.Scan() {
		if err := h.add(lines.Bytes()); err != nil {
			return err
		}
	}
	h.torn = end.torn
	if end.damage != "" {
		addProblem(&h.problems, "%s", end.damage)
	} else if h.read != end.Head && lines.Err() == nil {
		addProblem(&h.problems, "the ledger does not end at its noted head")
	}
	return lines.Err()
}

// scanLedger passes each entry from an offset on to visit, with the offset of its end. It verifies nothing.
func (s *Store) scanLedger(offset int64, visit func(line []byte, end int64) error) error {
	return s.newLedgerState(nil).withEnd(func(f *os.File, end ledgerEnd) error { return scanWhole(f, offset, end.size, visit) })
}

// openLedger returns no file if there is no ledger.
func (h *ledgerState) openLedger() (*os.File, error) {
	// The ledger is made before these two, so they are looked for before it.
	_, noHead := os.Lstat(h.store.headPath())
	_, noKey := os.Lstat(h.store.keyPath)
	f, err := openRegular(h.store.ledgerPath())
	if !absent(err) {
		return f, err
	}
	if noHead == nil || noKey == nil {
		addProblem(&h.problems, "the ledger was deleted")
	}
	return nil, nil
}

func (h *ledgerState) findEnd(f *os.File) (end ledgerEnd, err error) {
	if err := filelock.LockFile(f, filelock.Shared); err != nil {
		return end, err
	}
	defer func() { err = errors.Join(err, filelock.UnlockFile(f)) }()
	noted, err := readAtMost(h.store.headPath(), maxHeadFile)
	if err != nil && !absent(err) {
		return end, err
	}
	return h.store.findEnd(f, noted)
}

// add takes in one line. It carries on after a break, from the hash that the
// line claims, so that one bad entry doesn't condemn every later task.
func (h *ledgerState) add(line []byte) error {
	prev := h.read.hash
	hash, ok := follows(prev, line)
	h.read = Head{h.read.size + int64(len(line)), hash}
	h.lines++
	if h.anchor != nil && *h.anchor == h.read {
		h.anchor = nil
	}
	if err := checkFormat("the ledger", line); err != nil {
		if ok {
			return err
		}
		addProblem(&h.problems, "line %d of the ledger was changed, and now says that %v", h.lines, err)
	}
	id := field(line, "id")
	if !ok || !validID(id) {
		addProblem(&h.problems, "line %d of the ledger was changed, or does not follow the one before it", h.lines)
	}
	if !validID(id) {
		return nil
	}
	task := h.tasks[id]
	inOrder := true
	switch field(line, "type") {
	case typeOpen:
		inOrder = task == taskLedgerInfo{}
		task.opening = hash
		h.opened = append(h.opened, id)
	case typeSeal:
		seal, ok := parseDigest(field(line, "log"))
		inOrder = ok && task.opening != digest{} && task.seal == digest{} && task.pruning == nil
		task.seal = seal
	case typePrune:
		task.pruning = &pruning{field(line, "time"), field(line, "was"), signatureOf(prev, line)}
	}
	if !inOrder {
		addProblem(&h.problems, "line %d of the ledger contradicts the earlier ones about %s", h.lines, id)
	}
	task.entries++
	h.tasks[id] = task
	return nil
}

// ids catches up, and returns every task that has a log or an entry, oldest first.
func (h *ledgerState) ids() ([]string, error) {
	ids, strays, err := h.store.logs()
	if err == nil {
		err = h.catchUp()
	}
	h.strays = strays
	ids = slices.AppendSeq(ids, maps.Keys(h.tasks))
	slices.Sort(ids)
	return slices.Compact(ids), err
}
