package audit

import (
	"errors"
	"strconv"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// A Head is the end of the ledger at some moment. It commits to every entry
// before it, and through those to every log that was sealed by then.
type Head struct {
	size int64
	hash digest
}

// String has a fixed length, so that one write can replace a head in a file.
func (h Head) String() string {
	size := strconv.FormatInt(h.size, 10)
	return tag("head") + strings.Repeat("0", max(0, 14-len(size))) + size + ":" + h.hash.String()
}

// ParseHead reads what [Head.String] wrote, however an editor saved it.
func ParseHead(text []byte) (Head, error) {
	rest, err := cutTag(strings.ToLower(visibleASCII(text)), "head")
	if errors.Is(err, ErrNewer) {
		return Head{}, err
	}
	number, hexHash, _ := strings.Cut(rest, ":")
	size, err := strconv.ParseUint(number, 10, 63)
	hash, ok := parseDigest(hexHash)
	if err != nil || !ok {
		return Head{}, errhint.With(errors.New("this is not a ledger head"), "Give what this printed: berm audit head")
	}
	return Head{int64(size), hash}, nil
}

// Head returns the ledger's end, to be kept elsewhere. It refuses to vouch for
// a broken ledger.
func (s *Store) Head() (Head, error) {
	h := s.newLedgerState(nil)
	if err := h.catchUp(); err != nil {
		return Head{}, err
	}
	if len(h.problems) > 0 {
		return Head{}, h.broken("See all that is wrong: berm audit verify")
	}
	if h.read.size == 0 {
		return Head{}, errhint.With(errors.New("the ledger is empty"), "The first task starts it: berm run -- true")
	}
	return h.read, nil
}

// tag starts the text of a key or a head.
func tag(kind string) string { return "berm-" + kind + "-v" + strconv.Itoa(format) + ":" }

func cutTag(text, kind string) (string, error) {
	if rest, ok := strings.CutPrefix(text, tag(kind)); ok {
		return rest, nil
	}
	rest, tagged := strings.CutPrefix(text, "berm-"+kind+"-v")
	number, _, _ := strings.Cut(rest, ":")
	if version, err := strconv.ParseUint(number, 10, 16); tagged && err == nil && version > format {
		return "", newer("the "+kind, int(version))
	}
	return "", errors.New("not a " + kind)
}

// visibleASCII keeps only visible ASCII. That undoes indentation, line ends of any
// kind, byte order marks and UTF-16.
func visibleASCII(text []byte) string {
	var b strings.Builder
	for _, c := range text {
		if c > ' ' && c <= '~' {
			b.WriteByte(c)
		}
	}
	return b.String()
}
