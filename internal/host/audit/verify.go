package audit

import (
	"errors"
	"slices"
	"time"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// A Status is the state of a task's record.
type Status string

// The statuses. Only the last two make verification fail.
const (
	Sealed       Status = "sealed"       // finished, signed and unchanged
	Running      Status = "running"      // a live process holds the log
	Interrupted  Status = "interrupted"  // berm stopped before the sealing was complete
	Pruned       Status = "pruned"       // removed, under a signed entry of the ledger
	Tampered     Status = "tampered"     // in a state that berm never leaves
	Unverifiable Status = "unverifiable" // unreadable, of a newer format, or without a key to check it
)

// A Finding is the verdict on one task. Its text is safe to print.
type Finding struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	// Details say why, for every status but Sealed.
	Details []string `json:"details,omitempty"`
	// Was is the status that a pruned record had.
	Was Status `json:"was,omitempty"`

	last    time.Time // of the last event, or failing that of the start
	running bool      // whatever the status
}

// OK reports whether the record is as berm left it.
func (f Finding) OK() bool { return f.Status != Tampered && f.Status != Unverifiable }

// VerifyOptions say what to verify, and against what.
type VerifyOptions struct {
	// ID selects one task instead of all. The ledger is checked in any case.
	ID string
	// Key replaces the store's own key, which then need not be there.
	Key *PublicKey
	// Head must be a point in the ledger.
	Head *Head
}

// A Report is the outcome of [Store.Verify]. Its text is safe to print.
type Report struct {
	// Problems are those of the ledger and the folder, rather than of one task.
	Problems []string
	// Torn says that the ledger ends in an unfinished entry. That is harmless,
	// and the next task removes it.
	Torn bool
	// Tasks are oldest first.
	Tasks []Finding
}

// OK reports whether everything is as berm left it.
func (r *Report) OK() bool {
	for _, f := range r.Tasks {
		if !f.OK() {
			return false
		}
	}
	return len(r.Problems) == 0
}

// Verify checks the ledger, the logs and their content. Tasks may start, end
// and be pruned meanwhile. An error means that there is no verdict.
func (s *Store) Verify(opts VerifyOptions) (*Report, error) {
	v := s.newVerifier(opts.Key, opts.Head)
	var ids []string
	var err error
	switch {
	case opts.ID == "":
		ids, err = v.ids()
	case validID(opts.ID):
		ids, err = []string{opts.ID}, v.catchUp()
	default:
		err = noSuchTask(opts.ID)
	}
	if err != nil {
		return nil, err
	}
	var report Report
	for _, id := range ids {
		finding, err := v.verify(id)
		switch {
		case err != nil:
			return nil, err
		case finding.Status != "":
			report.Tasks = append(report.Tasks, finding)
		case opts.ID != "" && len(v.problems) == 0 && v.anchor == nil:
			return nil, noSuchTask(id)
		}
	}
	report.Problems, report.Torn = v.problems, v.torn
	for _, name := range v.strays {
		addProblem(&report.Problems, "%s is not a log that the ledger knows", name)
	}
	if opts.Key != nil && v.lines == 0 && len(report.Problems) == 0 {
		addProblem(&report.Problems, "there is no ledger in %s to check against the key", s.dir)
	}
	if v.anchor != nil {
		report.Problems = append(report.Problems,
			"the ledger does not contain the given head: it was cut, rewritten or replaced since")
	}
	return &report, nil
}

type verifier struct {
	*ledgerState
	key *PublicKey
	// intact holds only successes: what is missing now may be kept again soon.
	intact map[digest]bool
}

func (s *Store) newVerifier(key *PublicKey, anchor *Head) *verifier {
	return &verifier{s.newLedgerState(anchor), key, map[digest]bool{}}
}

// verify returns a finding without a status if there is no such task.
//
// Files are judged against the ledger as it was before they were read. If the
// task has gained an entry since, it was changing, and is judged again.
func (v *verifier) verify(id string) (Finding, error) {
	for {
		before := v.tasks[id]
		finding := v.judge(id, before)
		if finding.Status == Sealed || finding.Status == Pruned {
			return finding, nil
		}
		if err := v.catchUp(); err != nil || v.tasks[id].entries == before.entries {
			return finding, err
		}
	}
}

// taskProblems gathers what is wrong with one task.
type taskProblems struct{ tampered, unverifiable []string }

func (v *verifier) judge(id string, noted taskLedgerInfo) Finding {
	var found taskProblems
	r, err := v.store.readLog(id, func(line []byte) error {
		if noted.pruning == nil {
			v.checkContent(&found, line)
		}
		return nil
	})
	f := Finding{ID: id, last: idTime(id), running: r.running}
	if t, err := time.Parse(time.RFC3339Nano, r.lastTime); err == nil && r.broken == "" {
		f.last = t
	}
	switch {
	case noted.pruning != nil && absent(err):
	case absent(err) && noted.entries == 0:
		return Finding{}
	case absent(err):
		addProblem(&found.tampered, "the log was deleted")
	case err != nil:
		addProblem(&found.unverifiable, "%v", err)
	default:
		// This includes a log that Prune was stopped from removing.
		v.checkLog(&found, id, r, noted)
	}
	if noted.pruning != nil {
		v.checkSignature(&found, "the ledger's note of its pruning", noted.pruning.signature)
	}

	switch {
	case len(found.tampered) > 0:
		f.Status, f.Details = Tampered, slices.Concat(found.tampered, found.unverifiable)
	case len(found.unverifiable) > 0:
		f.Status, f.Details = Unverifiable, found.unverifiable
	case noted.pruning != nil:
		f.Status, f.Was = Pruned, Status(termsafe.Line(noted.pruning.was))
		f.Details = []string{"removed at " + termsafe.Line(noted.pruning.time) + ", when it was " + string(f.Was)}
	case noted.seal != digest{}:
		f.Status = Sealed
	case r.running:
		f.Status, f.Details = Running, []string{"intact so far, and not yet sealed"}
	default:
		f.Status, f.Details = Interrupted, []string{interruption(r)}
	}
	return f
}

func (v *verifier) checkLog(found *taskProblems, id string, r logScan, noted taskLedgerInfo) {
	var problem string
	switch {
	case r.broken != "":
		problem = r.broken
	case r.lines > 0 && r.id != id:
		problem = "the log is that of another task"
	case noted.opening == digest{} && (r.lines > 0 || r.torn):
		problem = "the ledger does not know this log"
	case r.lines > 0 && r.opening != noted.opening.String():
		problem = "the log is not the one that the ledger opened"
	case noted.seal != digest{} && r.seal == nil:
		problem = "the log was cut short: the ledger says that it was sealed"
	case noted.seal != digest{} && r.hash != noted.seal:
		problem = "the log is not the one that the ledger says was sealed"
	case r.seal != nil:
		v.checkSignature(found, "the seal", *r.seal)
	}
	if problem != "" {
		// First, because it may be the cause of what is wrong with content.
		found.tampered = append([]string{problem}, found.tampered...)
	}
}

func (v *verifier) checkSignature(found *taskProblems, what string, s signature) {
	if v.key == nil {
		var err error
		if v.key, err = v.store.PublicKey(); err != nil {
			addProblem(&found.unverifiable, "%s can't be checked, because %s is missing, damaged or newer than this berm: give --key",
				what, v.store.keyPath)
			return
		}
	}
	if !v.key.made(s) {
		addProblem(&found.tampered, "%s was not signed with this key", what)
	}
}

func (v *verifier) checkContent(found *taskProblems, line []byte) {
	for _, address := range references(line) {
		if v.intact[address] {
			continue
		}
		switch _, err := v.store.readContent(address); {
		case err == nil:
			v.intact[address] = true
		case errors.Is(err, errContentMissing) || errors.Is(err, errContentChanged):
			addProblem(&found.tampered, "%v", err)
		default:
			addProblem(&found.unverifiable, "%v", err)
		}
	}
}

func interruption(r logScan) string {
	switch {
	case r.seal != nil:
		return "berm stopped after it signed the log, and before it noted that in the ledger"
	case r.lines == 0:
		return "berm stopped before the first event"
	case r.torn:
		return "berm stopped in the middle of a line; the lines before it are consistent, but unsigned"
	}
	return "berm stopped before it sealed the log; its lines are consistent, but unsigned"
}
