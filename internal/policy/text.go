package policy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
)

const (
	maxFileSize = MiB
	// The YAML scanner looks ahead over a run of < once for each < in it.
	maxRun = 64
)

// text is a file in the one form that the YAML scanner reads reliably: UTF-8,
// with plain line ends and no tabs. Lines keep their numbers.
type text struct {
	lines       []string
	tabIndented map[int]bool // by line number
}

// cleanText takes a file as an editor saved it.
func cleanText(data []byte) (*text, error) {
	if Size(len(data)) > maxFileSize {
		return nil, fix(fmt.Errorf("the file is larger than %s, the most that a policy may be", maxFileSize), "Check that this is the right file.")
	}
	all := strings.TrimLeft(toUTF8(data), "\ufeff")
	all = strings.ReplaceAll(strings.ReplaceAll(all, "\r\n", "\n"), "\r", "\n")

	t := &text{tabIndented: map[int]bool{}}
	for line := range strings.Lines(all) {
		number := len(t.lines) + 1
		line = strings.TrimRight(line, " \t\n")
		body := strings.TrimLeftFunc(line, unicode.IsSpace)
		indent := line[:len(line)-len(body)]
		if err := checkLine(number, indent, body); err != nil {
			return nil, err
		}
		if strings.Contains(indent, "\t") {
			t.tabIndented[number] = true
		}
		// The scanner drops a tab between two words, refuses some that YAML
		// allows, and takes quadratic time over those in quotes.
		t.lines = append(t.lines, strings.Repeat(" ", len(indent))+strings.ReplaceAll(body, "\t", " "))
	}
	return t, nil
}

// toUTF8 replaces what it can't decode with U+FFFD, which is harmless in a
// comment and refused in a value.
func toUTF8(data []byte) string {
	var order binary.ByteOrder
	switch {
	case len(data) < 2 || len(data)%2 != 0:
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order == nil {
		return strings.ToValidUTF8(string(data), "\ufffd")
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

func checkLine(number int, indent, body string) error {
	for _, r := range indent + body {
		// Some viewers break a line at these, or reorder it, so a reviewer
		// would see as a key what berm reads as a comment.
		if r != '\t' && unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) || r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069' {
			return faultAt(number, fmt.Sprintf("there is a control character, %U", r), "Remove it, and save the file as plain text in UTF-8.")
		}
	}
	switch {
	case body == "" || body[0] == '#':
	case strings.Trim(indent, " \t") != "", strings.HasPrefix(body, "-\u00a0"), strings.Contains(body, ":\u00a0"):
		return faultAt(number, "there is a no-break space or the like, as text from a web page may have", "Retype the line with ordinary spaces.")
	case strings.Contains(body, strings.Repeat("<", maxRun+1)):
		return faultAt(number, fmt.Sprintf("there are more than %d < signs in a row", maxRun), "Remove them.")
	}
	return nil
}

// maskedColon stands in for a colon inside a value. checkLine has refused any
// that was in the file.
const maskedColon = "\x01"

// source is what the scanner gets. Between braces it would split db:5432 into
// a key and a value, so colons that YAML takes for text are hidden from it.
func (t *text) source() string {
	b := []byte(strings.Join(t.lines, "\n") + "\n")
	var last byte // that is not blank
	for i, c := range b {
		afterJSONKey := last == '"' || last == '\''
		if c == ':' && !afterJSONKey && strings.IndexByte(" \n,[]{}", b[i+1]) < 0 {
			b[i] = maskedColon[0]
		}
		if c != ' ' && c != '\n' {
			last = c
		}
	}
	return string(b)
}

func unmask(value string) string { return strings.ReplaceAll(value, maskedColon, ":") }
