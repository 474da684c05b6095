package audit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// An id is the time in microseconds and then random digits, in base 32. It is
// a name and not a secret.
const (
	idDigits   = "0123456789abcdefghjkmnpqrstvwxyz"
	idLength   = 20
	timeDigits = 11
)

func newID(now time.Time) string {
	var id [idLength]byte
	for i, t := timeDigits-1, now.UnixMicro(); i >= 0; i, t = i-1, t>>5 {
		id[i] = idDigits[t&31]
	}
	for i := timeDigits; i < idLength; i++ {
		id[i] = idDigits[rand.IntN(32)]
	}
	return string(id[:])
}

// validID must hold before an id from a user or the ledger becomes a path.
func validID(id string) bool {
	return len(id) == idLength && strings.Trim(id, idDigits) == ""
}

func idTime(id string) time.Time {
	var t int64
	for i := range timeDigits {
		t = t<<5 | int64(strings.IndexByte(idDigits, id[i]))
	}
	return time.UnixMicro(t).UTC()
}

// logs returns the ids of the logs in the folder, oldest first, and the names
// of any files that only pose as logs.
func (s *Store) logs() (ids, strays []string, err error) {
	all, err := names(s.dir)
	slices.Sort(all)
	for _, name := range all {
		switch id, isLog := strings.CutSuffix(name, logSuffix); {
		case isLog && validID(id):
			ids = append(ids, id)
		case isLog:
			strays = append(strays, name)
		}
	}
	return ids, strays, err
}

// IDs returns the ids of the tasks that have a log, newest first.
func (s *Store) IDs() ([]string, error) {
	ids, _, err := s.logs()
	slices.Reverse(ids)
	return ids, err
}

// Resolve turns an id, a prefix of just one id, or "last" into an id. It also
// knows tasks whose log is gone, so that they can be asked about.
func (s *Store) Resolve(name string) (string, error) {
	prefix := strings.ToLower(strings.TrimSpace(name))
	if validID(prefix) {
		return prefix, nil
	}
	ids, _, err := s.logs()
	if err == nil {
		err = s.scanLedger(0, func(line []byte, _ int64) error {
			if id := field(line, "id"); validID(id) && (prefix == "last" || strings.HasPrefix(id, prefix)) {
				ids = append(ids, id)
			}
			return nil
		})
	}
	if err != nil {
		return "", err
	}
	if prefix == "last" && len(ids) > 0 {
		return slices.Max(ids), nil
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return !strings.HasPrefix(id, prefix) })
	slices.Sort(ids)
	ids = slices.Compact(ids)
	switch {
	case len(ids) == 0 || prefix == "":
		return "", noSuchTask(name)
	case len(ids) > 1:
		return "", errhint.With(fmt.Errorf("%d tasks have an id that starts with %s", len(ids), prefix),
			"Give more of it, as in "+ids[len(ids)-1]+".")
	}
	return ids[0], nil
}

func noSuchTask(name string) error {
	return errhint.With(fmt.Errorf("no task matches '%s'", termsafe.Line(name)), "See which there are: berm audit list")
}
