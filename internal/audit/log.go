package audit

import (
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/filelock"
)

var errSealed = errors.New("the task's audit record is already closed")

// A Log is the open record of one task. It is safe for concurrent use. Its
// file stays locked until Seal or the death of the process, which is how
// readers tell a running task from an interrupted one.
type Log struct {
	store *Store
	id    string
	key   *ecdsa.PrivateKey

	mu   sync.Mutex
	file *os.File // nil after Seal
	hash digest   // of the last line
	err  error    // once set, the answer to every call

	traits traits

	named    sync.Once
	namedErr error

	partials int               // files that captures have made
	kept     int64             // bytes that captures have kept
	pending  map[digest]string // files of closed captures that no event names yet
}

// Begin opens the record of a new task. The caller must call [Log.Seal].
func (s *Store) Begin(task Task) (*Log, error) {
	fields, err := checkedFields(task)
	if err != nil {
		return nil, err
	}
	l := &Log{store: s}
	// A key that can't be opened is left to makeKey, which tries again.
	if l.key, err = s.readKey(); err != nil && !errors.As(err, new(*fs.PathError)) {
		return nil, err
	}
	var opening digest
	err = s.withLedger(func(ledger *ledger) error {
		err := l.open(ledger)
		opening = ledger.end.hash
		return err
	})
	if err == nil {
		// Naming the entry puts the whole ledger up to it under this log's seal.
		body := withFormat(startLine(task.Type(), "id", l.id, "ledger", opening.String()))
		err = l.write(append(body, fields...))
	}
	if err != nil {
		if l.file != nil {
			_ = release(l.file) // err says more
		}
		return nil, s.unwritable(err)
	}
	// encoding/json is slow on a type's first use. Now the sandbox is booting;
	// later the user would be waiting.
	for _, e := range []Event{Command{}, Exit{}, End{}} {
		_, _ = encode(e)
	}
	return l, nil
}

// open makes the file before the ledger's entry, so that an entry without a
// log always means a deletion. A kill in between leaves an empty file.
func (l *Log) open(ledger *ledger) (err error) {
	if l.key == nil {
		if l.key, err = l.store.makeKey(); err != nil {
			return err
		}
	}
	l.id = newID(time.Now())
	if l.file, err = create(l.store.logPath(l.id), os.O_WRONLY|os.O_APPEND|os.O_EXCL); err != nil {
		return err
	}
	if err = filelock.LockFile(l.file, filelock.Exclusive); err == nil {
		err = ledger.note(typeOpen, l.id, nil)
	}
	if err != nil {
		return errors.Join(err, remove(l.file.Name()))
	}
	return nil
}

// ID returns the task's id: 20 lower-case letters and digits that sort by time.
func (l *Log) ID() string { return l.id }

// Record appends e with one write, and does not wait for the disk. If it
// fails, what e describes must not happen. After a failed write every call
// fails, because a later line would hide the gap.
func (l *Log) Record(e Event) error {
	fields, err := checkedFields(e)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	body := append(startLine(e.Type()), fields...)
	if err := l.publish(references(body), func() error { return l.write(body) }); err != nil {
		l.err = l.store.unwritable(err)
	}
	return l.err
}

// Sync waits until all that was recorded is on the disk.
func (l *Log) Sync() error {
	l.mu.Lock()
	file, err := l.file, l.err
	l.mu.Unlock()
	if err != nil {
		return err
	}
	// Outside the lock, so that other events needn't wait. The log's name must last too.
	l.named.Do(func() {
		var dir *os.File
		if dir, l.namedErr = os.Open(l.store.dir); l.namedErr == nil {
			l.namedErr = errors.Join(dir.Sync(), dir.Close())
		}
	})
	return errors.Join(l.namedErr, file.Sync())
}

func checkedFields(e Event) ([]byte, error) {
	kind := e.Type()
	if kind == "" || kind == typeSeal || len(kind) > 64 || strings.Trim(kind, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return nil, fmt.Errorf("%q can't be the type of an audit event", kind)
	}
	fields, err := encode(e)
	if err == nil && len(fields) > maxLine-1024 {
		err = errors.New("it is too large")
	}
	if err != nil {
		return nil, fmt.Errorf("the %s event can't be recorded: %w", kind, err)
	}
	return fields, nil
}

func (l *Log) write(body []byte) error {
	line, hash := finishLine(l.hash, body)
	l.hash = hash
	l.traits.add(line)
	_, err := l.file.Write(line)
	return err
}

// Seal signs the log, notes that in the ledger, and closes the log. If it
// fails, or a write failed earlier, the log is closed and reads as interrupted.
func (l *Log) Seal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return l.err
	}
	if l.err == nil {
		if err := l.seal(); err != nil {
			l.err = l.store.unwritable(err)
		} else {
			l.store.index(l.id, l.traits)
		}
	}
	err := errors.Join(l.err, release(l.file))
	if l.file = nil; l.err == nil {
		l.err = errSealed
	}
	return err
}

// seal writes to the log first, so that a seal in the ledger that the log
// lacks always means truncation.
func (l *Log) seal() error {
	body, err := sign(l.key, l.hash, startLine(typeSeal))
	if err != nil {
		return err
	}
	if err := l.write(body); err != nil {
		return err
	}
	return l.store.withLedger(func(ledger *ledger) error {
		return ledger.note(typeSeal, l.id, nil, "log", l.hash.String())
	})
}
