package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"time"
)

// A reading is what one pass over a log shows, without the ledger or a key.
type reading struct {
	running bool
	lines   int    // whole ones
	hash    digest // of the last line
	// id and opening are the task and the ledger entry that the first line names.
	id, opening string
	lastTime    string
	seal        *signature
	torn        bool
	broken      string // the first thing that is wrong with the chain
}

// readLog checks a log's chain and passes each line, good or bad, to visit.
func (s *Store) readLog(id string, visit func(line []byte) error) (r reading, err error) {
	if !validID(id) {
		return r, noSuchTask(id)
	}
	f, err := openRegular(s.logPath(id))
	if err != nil {
		return r, err
	}
	defer f.Close()
	// Asked first: if there is no writer now, the bytes that follow are final.
	if r.running, err = hasWriter(f); err != nil {
		return r, err
	}
	lines := scanLines(f)
	for lines.Scan() {
		line := lines.Bytes()
		if r.seal == nil && torn(line) {
			r.torn = true
			continue
		}
		if err := r.add(line); err != nil {
			return r, err
		}
		if err := visit(line); err != nil {
			return r, err
		}
	}
	return r, lines.Err()
}

func (r *reading) add(line []byte) error {
	hash, ok := follows(r.hash, line)
	r.lines++
	if r.lines == 1 {
		if err := checkFormat("the log", line); err != nil {
			if ok {
				return err
			}
			r.broken = fmt.Sprintf("line 1 of the log was changed, and now says that %v", err)
		}
		r.id, r.opening = field(line, "id"), field(line, "ledger")
	}
	switch {
	case r.broken != "":
	case r.seal != nil:
		r.broken = "the log goes on after its seal"
	case !ok || r.torn:
		r.broken = fmt.Sprintf("line %d of the log was changed, or does not follow the one before it", r.lines)
	case field(line, "type") == typeSeal:
		seal := signatureOf(r.hash, line)
		r.seal = &seal
	}
	r.hash, r.lastTime = hash, field(line, "time")
	return nil
}

// An Entry is a line of a log. All of it is untrusted.
type Entry struct {
	Type string
	Time time.Time
	// Event is nil for the seal, and for a line that this berm can't decode.
	Event Event
	// Line is the line as it is stored, less its newline.
	Line []byte
}

func decodeLine(line []byte) Event {
	if decode, ok := decoders[field(line, "type")]; ok {
		return decode(line)
	}
	return nil
}

// Entries passes each line of a task's log to yield, and stops at its first
// error. It verifies nothing: see [Store.Verify].
func (s *Store) Entries(id string, yield func(Entry) error) error {
	_, err := s.readLog(id, func(line []byte) error {
		when, _ := time.Parse(time.RFC3339Nano, field(line, "time"))
		return yield(Entry{field(line, "type"), when, decodeLine(line), bytes.Clone(bytes.TrimSuffix(line, []byte("\n")))})
	})
	return err
}

// A Summary is a log in brief. Its text is untrusted.
type Summary struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	// Status is what the log alone shows. Only [Store.Verify] checks it
	// against the key and the ledger.
	Status Status `json:"status"`
	Tier   string `json:"tier"`
	// Argv and ExitCode are those of the first command.
	Argv     []string `json:"argv"`
	ExitCode *int     `json:"exit_code"`
	Commands int      `json:"commands"`
}

// List sums up the newest limit logs, or all if limit is 0, newest first. It
// opens only those, and also returns how many there are in all.
func (s *Store) List(limit int) (summaries []Summary, total int, err error) {
	ids, err := s.IDs()
	if total = len(ids); limit > 0 && limit < total {
		ids = ids[:limit]
	}
	for _, id := range ids {
		if summary, ok := s.Summarize(id); ok {
			summaries = append(summaries, summary)
		}
	}
	return summaries, total, err
}

// Summarize sums up one log. It returns false if there is none, as after pruning.
func (s *Store) Summarize(id string) (Summary, bool) {
	sum := Summary{ID: id, Time: idTime(id), Status: Interrupted}
	var first int
	r, err := s.readLog(id, func(line []byte) error {
		switch field(line, "type") {
		case Task{}.Type(), Command{}.Type(), Exit{}.Type():
		default:
			return nil // not worth decoding
		}
		switch e := decodeLine(line).(type) {
		case Task:
			sum.Tier = e.Tier
		case Command:
			if sum.Commands++; sum.Commands == 1 {
				first, sum.Argv = e.N, e.Argv
			}
		case Exit:
			if e.Command == first {
				sum.ExitCode = &e.ExitCode
			}
		}
		return nil
	})
	switch {
	case absent(err) || r.broken != "" || err == nil && r.lines > 0 && r.id != id:
		sum.Status = Tampered
	case err != nil:
		sum.Status = Unverifiable
	case r.seal != nil:
		sum.Status = Sealed
	case r.running:
		sum.Status = Running
	}
	return sum, !errors.Is(err, fs.ErrNotExist)
}
