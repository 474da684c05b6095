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
	// The YAML scanner looks ahead over a run of < or of blanks with tabs in
	// it, once for each character of the run.
	maxRun = 64
)

// cleanText turns a file as an editor saved it into UTF-8 with plain line
// ends. Lines keep their numbers.
func cleanText(data []byte) (string, error) {
	if Size(len(data)) > maxFileSize {
		return "", fix(fmt.Errorf("the file is larger than %s, the most that a policy may be", maxFileSize), "Check that this is the right file.")
	}
	text := strings.TrimLeft(toUTF8(data), "\ufeff")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")

	var clean strings.Builder
	number := 0
	for line := range strings.Lines(text) {
		number++
		// The YAML scanner trips on tabs even where they mean nothing.
		line = strings.TrimRight(line, " \t\n")
		body := strings.TrimLeftFunc(line, unicode.IsSpace)
		if err := checkLine(number, line, body); err != nil {
			return "", err
		}
		if body == "" || body[0] == '#' {
			line = strings.Repeat(" ", len(line)-len(body)) + body
		}
		clean.WriteString(line)
		clean.WriteByte('\n')
	}
	return clean.String(), nil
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

// checkLine takes a line and its body, which is the line without indentation.
func checkLine(number int, line, body string) error {
	comment := body == "" || body[0] == '#'
	run := 0
	for i, r := range line {
		switch {
		// Some viewers break a line at these, or reorder it, so a reviewer
		// would see as a key what berm reads as a comment.
		case r != '\t' && unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp), r >= '\u202a' && r <= '\u202e', r >= '\u2066' && r <= '\u2069':
			return faultAt(number, fmt.Sprintf("there is a control character, %U", r), "Remove it, and save the file as plain text in UTF-8.")
		case comment:
		case i < len(line)-len(body) && r != ' ' && r != '\t':
			return faultAt(number, fmt.Sprintf("the line is indented with %U, which only looks like a space", r), "Indent with ordinary spaces.")
		case r == '<' || r == '\t' || r == ' ' && run > 0:
			if run++; run > maxRun {
				return faultAt(number, fmt.Sprintf("there are more than %d tabs or < signs in a row", maxRun), "Remove them.")
			}
		default:
			run = 0
		}
	}
	return nil
}
