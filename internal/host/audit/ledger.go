package audit

import (
	"crypto/ecdsa"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/filelock"
)

// The types of the ledger's entries. A log's last line is a seal too.
const (
	typeOpen  = "open"
	typeSeal  = "seal"
	typePrune = "prune"
)

// A ledgerEnd is where the next entry goes, and what it must follow.
//
// A chain can't show that its own end was cut off, so each append is followed
// by a note of the new head in a second file. Writers continue from that note
// rather than from the last line: a cut then stays a break in the chain,
// however many tasks run afterwards.
type ledgerEnd struct {
	Head
	// torn says that the beginning of an entry lies beyond Head. Its writer
	// never saw it succeed, so nothing was done on the strength of it.
	torn bool
	// damage says how the ledger and the noted head disagree, if they do.
	damage string
}

const maxHeadFile = 256

// findEnd compares the ledger, which the caller has locked, with the contents
// of the head file. It reads only what lies beyond the noted head.
func (s *Store) findEnd(ledger *os.File, noted []byte) (ledgerEnd, error) {
	size, err := ledger.Seek(0, io.SeekEnd)
	if err != nil {
		return ledgerEnd{}, err
	}
	// The first note of all, that of an empty ledger, may be unfinished. The key is
	// made after it, so with a key this is a ledger that was removed.
	if size == 0 && strings.HasPrefix(Head{}.String(), string(noted)) {
		if _, err := os.Lstat(s.keyPath); absent(err) {
			return ledgerEnd{}, nil
		}
	}
	head, err := ParseHead(noted)
	switch {
	case errors.Is(err, ErrNewer):
		return ledgerEnd{}, err
	case head.String()+"\n" != string(noted): // which covers one that didn't parse
		return ledgerEnd{Head: Head{size: size}, damage: "the note of the ledger's head was removed or changed"}, nil
	case size < head.size:
		return ledgerEnd{Head: Head{size, head.hash}, damage: "the ledger was cut short"}, nil
	case size == head.size:
		return ledgerEnd{Head: head}, nil
	}
	// A writer was stopped before it could note the head.
	lines := scanLines(io.NewSectionReader(ledger, head.size, size-head.size))
	for lines.Scan() {
		line := lines.Bytes()
		hash, ok := follows(head.hash, line)
		switch {
		case ok:
			head = Head{head.size + int64(len(line)), hash}
		case isTruncatedLine(line):
			return ledgerEnd{Head: head, torn: true}, nil
		default:
			return ledgerEnd{Head: Head{size, head.hash}, damage: "the ledger goes on past its noted head"}, nil
		}
	}
	return ledgerEnd{Head: head}, lines.Err()
}

// A ledger is the ledger, locked for appending.
type ledger struct {
	file, headFile *os.File
	end            ledgerEnd
}

// withLedger runs do under the lock that every starting and ending task needs.
func (s *Store) withLedger(do func(*ledger) error) (err error) {
	var l ledger
	if l.file, err = create(s.ledgerPath(), os.O_RDWR); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, release(l.file)) }()
	if l.headFile, err = create(s.headPath(), os.O_RDWR); err != nil {
		return err
	}
	defer l.headFile.Close()
	if err := filelock.LockFile(l.file, filelock.Exclusive); err != nil {
		return err
	}
	noted := make([]byte, maxHeadFile)
	n, err := l.headFile.Read(noted)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if l.end, err = s.findEnd(l.file, noted[:n]); err != nil {
		return err
	}
	if err := l.prepare(); err != nil {
		return err
	}
	return do(&l)
}

// prepare makes the ledger ready for an entry.
func (l *ledger) prepare() error {
	switch {
	case l.end.torn:
		return l.file.Truncate(l.end.size)
	case l.end.damage != "":
		// The newline keeps the next entry readable. Where none was missing,
		// it makes an empty line, which no later head can make verify.
		if _, err := l.file.WriteAt([]byte("\n"), l.end.size); err != nil {
			return err
		}
		l.end.size++
		return errors.Join(l.noteHead(), l.headFile.Truncate(int64(len(l.end.String())+1)))
	case l.end.size == 0:
		// From now on a ledger without a noted head is a damaged one.
		return l.noteHead()
	}
	return nil
}

func (l *ledger) noteHead() error {
	_, err := l.headFile.WriteAt([]byte(l.end.String()+"\n"), 0)
	return err
}

// note appends an entry about the task id, signed if there is a key. After an
// error the entry is not in the ledger, and l must not be used again.
func (l *ledger) note(kind, id string, key *ecdsa.PrivateKey, fields ...string) (err error) {
	body := withFormat(startLine(kind, append([]string{"id", id}, fields...)...))
	if key != nil {
		if body, err = sign(key, l.end.hash, body); err != nil {
			return err
		}
	}
	line, hash := finishLine(l.end.hash, body)
	if _, err := l.file.WriteAt(line, l.end.size); err != nil {
		return err
	}
	before := l.end.Head
	l.end.Head = Head{l.end.size + int64(len(line)), hash}
	// The entry stands even if the rest fails: findEnd allows for a lagging head. So the head
	// is synced only when it grows, which a power failure could otherwise leave half done.
	if len(l.end.String()) == len(before.String()) {
		_ = l.noteHead()
	} else if l.file.Sync() == nil && l.noteHead() == nil {
		_ = l.headFile.Sync()
	}
	return nil
}
