package termsafe

import (
	"slices"
	"strings"
)

const csi = "\x1b["

// The sequences that undo a mode, beside those of the private modes.
const (
	plainText      = csi + "0m"
	defaultCursor  = csi + "0 q"
	replaceMode    = csi + "4l"
	numericKeypad  = "\x1b>"
	asciiInG0      = "\x1b(B"
	asciiInG1      = "\x1b)B"
	shiftIn        = "\x0f"
	absoluteOrigin = csi + "?6l"
	noMargins      = "\x1b7" + csi + "r\x1b8" // it would also move the cursor to the top
)

// privateModes are those that a program may change, each with the letter that restores its usual value.
var privateModes = map[string]byte{
	"1": 'l', "66": 'l', // cursor keys and the keypad
	"5": 'l', "6": 'l', "7": 'h', "12": 'l', "25": 'h', // reverse video, origin, wrapping, and the cursor's blink and visibility
	"47": 'l', "1047": 'l', "1049": 'l', // the alternate screen
	"9": 'l', "1000": 'l', "1002": 'l', "1003": 'l', "1005": 'l', "1006": 'l', "1007": 'l', "1015": 'l', "1016": 'l', // the mouse
	"1004": 'l', "2004": 'l', "2026": 'l', // focus reports, bracketed paste and synchronised output
}

// drawing are the last letters of the sequences that move the cursor, or erase, insert or scroll.
const drawing = "@ABCDEFGHIJKLMPSTXZ`abdef"

// modes follows what the program has changed. Its methods return what to write for a sequence, if anything.
type modes struct {
	// undo has the sequences that would put the terminal back, and ever has all that have been in it.
	undo, ever []string
}

func (m *modes) set(undo string, changed bool) {
	m.undo = slices.DeleteFunc(m.undo, func(s string) bool { return s == undo })
	if changed {
		m.undo = append(m.undo, undo)
		if !slices.Contains(m.ever, undo) {
			m.ever = append(m.ever, undo)
		}
	}
}

// restoreCursor notes that a saved cursor brings its attributes and character sets back with it.
func (m *modes) restoreCursor() {
	for _, undo := range []string{plainText, asciiInG0, asciiInG1, shiftIn, absoluteOrigin} {
		m.set(undo, slices.Contains(m.ever, undo))
	}
}

func (m *modes) reset() (sequences string) {
	// These come first, since they restore a saved cursor.
	for _, undo := range []string{csi + "?1049l", csi + "?1047l", csi + "?47l", noMargins} {
		if slices.Contains(m.undo, undo) {
			sequences += undo
			m.set(undo, false)
			m.restoreCursor()
		}
	}
	return sequences + strings.Join(m.undo, "")
}

func (m *modes) noteControl(r rune) {
	if r == '\x0e' || r == '\x0f' {
		m.set(shiftIn, r == '\x0e')
	}
}

func (m *modes) escapeSequence(body string) string {
	switch body {
	case "7", "D", "E", "M":
	case "8":
		m.restoreCursor()
	case "=", ">":
		m.set(numericKeypad, body == "=")
	case "(0", "(B":
		m.set(asciiInG0, body == "(0")
	case ")0", ")B":
		m.set(asciiInG1, body == ")0")
	case "c": // a full reset would also take the user's history
		undo := m.reset()
		m.undo = nil
		return undo + csi + "H" + csi + "2J"
	default:
		return ""
	}
	return "\x1b" + body
}

func (m *modes) controlSequence(body string, final byte, answered bool) string {
	whole := csi + body + string(final)
	switch numbers, private := strings.CutPrefix(body, "?"); {
	case private && (final == 'h' || final == 'l'):
		return m.privateModes(numbers, final)
	case final == 'q' && len(body) <= 2 && strings.TrimLeft(body, "0123456") == " ":
		m.set(defaultCursor, body != " " && body != "0 ")
	case strings.Trim(body, "0123456789;:") != "" || slices.ContainsFunc(strings.Split(strings.ReplaceAll(body, ":", ";"), ";"), tooLarge):
		return ""
	case final == 'm':
		m.set(plainText, strings.Trim(body, "0;") != "")
	case final == 'J' && strings.Trim(body, "0") != "" && body != "1" && body != "2": // 3 erases the user's history
		return ""
	case final == 'T' && strings.Contains(body, ";"): // with more numbers, it starts tracking the mouse
		return ""
	case final == 'r':
		m.set(noMargins, body != "")
	case (final == 'h' || final == 'l') && body == "4":
		m.set(replaceMode, final == 'h')
	case final == 'u' && body == "":
		m.restoreCursor()
	case final == 's' && body == "" || strings.IndexByte(drawing, final) >= 0:
	case answered && slices.Contains([]string{"5n", "6n", "c", "0c"}, body+string(final)): // the answers hold only numbers
	default:
		return ""
	}
	return whole
}

// tooLarge refuses a count that could keep a terminal busy for minutes.
func tooLarge(number string) bool { return len(number) > 5 }

func (m *modes) privateModes(numbers string, final byte) string {
	var kept []string
	for number := range strings.SplitSeq(numbers, ";") {
		if usual, ok := privateModes[number]; ok {
			kept = append(kept, number)
			if m.set(csi+"?"+number+string(usual), final != usual); number == "1049" && final == usual {
				m.restoreCursor()
			}
		}
	}
	if kept == nil {
		return ""
	}
	return csi + "?" + strings.Join(kept, ";") + string(final)
}
