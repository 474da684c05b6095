package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/filelock"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// A cursor is a place in the whole record. Every task that the ledger opened
// before that place has been read to its end, but for those in logs. So its size
// follows the number of running tasks, and not that of records or of unread events.
type cursor struct {
	ledger Head
	// reached is the time of the last entry that cursorAt went past.
	reached time.Time
	logs    map[string]*logPosition
}

// A logPosition is how far one log has been read.
type logPosition struct {
	Offset int64 `json:"offset"`
	Labels
	Sealed bool `json:"sealed,omitempty"`

	requests pendingRequests
	// early says that the task's last sign of life was before the filter's time.
	early bool
}

// pass moves c past an entry of the ledger. A damaged one has no hash to know
// the place by, so it is looked at again each time, until another follows it.
func (c *cursor) pass(line []byte, end int64) (bool, error) {
	_, hash, ok := splitLine(line)
	if !ok {
		return false, nil
	}
	if err := checkFormat("the ledger", line); err != nil {
		if _, genuine := follows(c.ledger.hash, line); genuine {
			return false, err
		}
	}
	c.ledger = Head{end, hash}
	return true, nil
}

// cursorAt returns a cursor with no event from the time t on behind it.
func (s *Store) cursorAt(t time.Time) (cursor, error) {
	c, unsealed := cursor{logs: map[string]*logPosition{}}, map[string]bool{}
	limit := t.UTC().Format(timeLayout)
	var last []byte
	var lastEnd int64
	err := s.scanLedger(0, func(line []byte, end int64) error {
		switch id := field(line, "id"); {
		case !validID(id):
			return nil
		case field(line, "time") >= limit:
			return io.EOF
		case field(line, "type") == typeOpen:
			unsealed[id] = true
		default:
			delete(unsealed, id)
		}
		last, lastEnd = append(last[:0], line...), end
		return nil
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return c, err
	}
	if _, hash, ok := splitLine(last); ok {
		c.ledger, c.reached = Head{lastEnd, hash}, timeOf(last)
		for id := range unsealed {
			c.logs[id] = &logPosition{}
		}
	}
	return c, nil
}

var errOtherLedger = errors.New("the ledger was cut or replaced since it was last read")

// checkPlace fails unless the ledger still has the entry that ends at head.
func (s *Store) checkPlace(head Head) error {
	if head.size == 0 {
		return nil
	}
	f, err := openRegular(s.ledgerPath())
	if absent(err) {
		return errOtherLedger
	} else if err != nil {
		return err
	}
	defer f.Close()
	end := make([]byte, hashLength)
	if _, err := f.ReadAt(end, max(0, head.size-int64(hashLength))); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, hash, ok := splitLine(end); !ok || hash != head.hash {
		return errOtherLedger
	}
	return nil
}

// A Bookmark keeps a [Follower]'s place on the disk, under a name. One process holds it at a time.
type Bookmark struct {
	store *Store
	path  string
	lock  *os.File
	saved string
}

type storedCursor struct {
	Format int                     `json:"format"`
	Ledger string                  `json:"ledger"`
	Logs   map[string]*logPosition `json:"logs"`
}

// Bookmark returns the one called name, which need not have been saved yet.
func (s *Store) Bookmark(name string) (*Bookmark, error) {
	if name == "" || len(name) > 64 || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
		return nil, fmt.Errorf("a cursor's name has 1 to 64 letters, digits, '_' or '-', unlike '%s'", termsafe.Line(name))
	}
	return &Bookmark{store: s, path: filepath.Join(s.dir, "cursors", name+".json")}, nil
}

// Hold must succeed before the bookmark is followed and saved. It must then be closed.
func (b *Bookmark) Hold() (err error) {
	stem := strings.TrimSuffix(b.path, ".json")
	if b.lock, err = create(stem+".lock", os.O_RDWR); err != nil {
		return fmt.Errorf("the cursor %s can't be kept: %w", filepath.Base(stem), err)
	} else if err = filelock.LockFile(b.lock, filelock.Exclusive|filelock.NoWait); err == nil {
		atomicfile.RemoveStale(b.path)
		return nil
	}
	b.lock.Close()
	if errors.Is(err, filelock.ErrLocked) {
		err = errhint.With(fmt.Errorf("another export is using the cursor %s", filepath.Base(stem)), "Give each collector a cursor of its own, with --cursor NAME.")
	}
	return err
}

// WasSaved reports, after [Bookmark.Follow], whether it had a place.
func (b *Bookmark) WasSaved() bool { return b.saved != "" }

// Close lets another process take the bookmark.
func (b *Bookmark) Close() error { return release(b.lock) }

// Follow goes on from the saved place. If there is none, it is [Store.Follow].
func (b *Bookmark) Follow(filter Filter) (*Follower, error) {
	data, err := readAtMost(b.path, maxLine)
	if errors.Is(err, fs.ErrNotExist) {
		return b.store.Follow(filter)
	} else if err != nil {
		return nil, err
	}
	c, err := parseCursor(data)
	if err == nil {
		err = b.store.checkPlace(c.ledger)
	}
	if err != nil && !errors.Is(err, ErrNewer) {
		err = errhint.With(fmt.Errorf("%s can't be used: %w", b.path, err), "Remove that file to start again, from the first record or from --since.")
	}
	if err != nil {
		return nil, err
	}
	b.saved = string(data)
	return b.store.newFollower(c, filter), nil
}

func parseCursor(data []byte) (c cursor, err error) {
	var stored storedCursor
	err = json.Unmarshal(data, &stored)
	if stored.Format > format {
		return c, newer("the cursor", stored.Format)
	}
	ok := err == nil && stored.Format == format && stored.Logs != nil
	for id, p := range stored.Logs {
		ok = ok && validID(id) && p != nil && p.Offset >= 0
	}
	if c.ledger, err = ParseHead([]byte(stored.Ledger)); err != nil || !ok {
		return c, errors.New("it is damaged")
	}
	c.logs = stored.Logs
	return c, nil
}

// Save notes that all that f has yielded is dealt with. It may be called from within [Follower.Read].
func (b *Bookmark) Save(f *Follower) error {
	data, err := json.Marshal(storedCursor{format, f.at.ledger.String(), f.at.logs})
	if err != nil || string(data) == b.saved {
		return err
	}
	if err := atomicfile.Write(b.path, data, 0o600); err != nil {
		return fmt.Errorf("the cursor can't be saved: %w", err)
	}
	b.saved = string(data)
	return nil
}
