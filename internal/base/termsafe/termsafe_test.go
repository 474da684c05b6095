package termsafe

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

// filter writes the input in pieces of a size, and returns what was written before and by Close.
func filter(input string, size int, answered bool) (written, atClose string) {
	var out strings.Builder
	w := &Writer{To: &out, Answered: answered}
	for ; input != ""; input = input[min(size, len(input)):] {
		_, _ = w.Write([]byte(input[:min(size, len(input))]))
	}
	written = out.String()
	w.Close()
	return written, out.String()[len(written):]
}

func TestDrawingPasses(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"plain € 😀 Û\r\n\ttab\b\a", "\x1b[1;31mred\x1b[0m", "\x1b[38;2;1;2;3m\x1b[4:3mrgb\x1b[m", "\x1b[2J\x1b[H\x1b[10;20H\x1b[K\x1b[3A",
		"\x1b[?1h\x1b=keys\x1b[?1l\x1b>", "\x1b[?1049h\x1b[?25l\x1b[1;24r\x1b[r\x1b[?25h\x1b[?1049l", "\x1b(0lqk\x1b(B", "\x1b[?1006;1000h\x1b[?1006;1000l", "\x1b[6 q\x1b[0 q",
	} {
		for _, size := range []int{1, 2, 1000} {
			if got, reset := filter(text, size, false); got != text || reset != "" {
				t.Errorf("%q in pieces of %d gives %q, and then %q", text, size, got, reset)
			}
		}
	}
}

func TestWhatLastsOrReadsIsRemoved(t *testing.T) {
	t.Parallel()
	for name, sequence := range map[string]string{
		"clipboard": "\x1b]52;c;Y2FuYXJ5\a", "clipboard, with ST": "\x1b]52;c;?\x1b\\",
		"title": "\x1b]0;canary\a", "title in tmux": "\x1bkcanary\x1b\\", "title report": "\x1b[21t",
		"palette": "\x1b]4;1;#000\a", "folder": "\x1b]7;file:///canary\a", "link": "\x1b]8;;https://canary.test\x1b\\", "file": "\x1b]1337;File=:AA\a",
		"settings report": "\x1bP$qm\x1b\\", "key definition": "\x1bP1;1|17/41\x1b\\", "graphics": "\x1b_Ga=q;AA\x1b\\", "answerback": "\x05",
		"cursor report": "\x1b[6n", "attributes": "\x1b[c", "identify": "\x1bZ", "mode report": "\x1b[?25$p", "checksum": "\x1b[1;1;1;1;1;1*y",
		"keyboard": "\x1b[>1u", "other keys": "\x1b[>4;2m", "printer": "\x1b[5i", "resize": "\x1b[8;1;1t", "history": "\x1b[3J", "tabs": "\x1b[3g\x1bH",
		"encoding": "\x1b%@", "8-bit controls": "\x1b G", "unknown mode": "\x1b[?3h", "newline mode": "\x1b[20h", "huge count": "\x1b[999999999b",
		"long": "\x1b[" + strings.Repeat("1;", 1000) + "m", "restarted": "\x1b[1\x1b]52;c;AA\a", "with NUL": "\x1b\x00]52;c;AA\a", "cancelled": "\x1b]0;x\x18",
	} {
		for _, size := range []int{1, 3, 10000} {
			if got, reset := filter("a"+sequence+"b", size, false); got != "ab" || reset != "" {
				t.Errorf("%s, in pieces of %d, gives %q, and then %q", name, size, got, reset)
			}
		}
	}
	if got, _ := filter("\x9d52\x1b[?3;25l\x1b[6n\x1b[21t", 1, true); got != "\ufffd52\x1b[?25l\x1b[6n" {
		t.Errorf("with someone to answer to, got %q", got)
	}
}

// Text that was decoded as Latin-1 is full of C1 controls.
func TestC1ControlsAreReplaced(t *testing.T) {
	t.Parallel()
	for r := rune(0x80); r < 0xa0; r++ {
		if got, _ := filter("â"+string(r)+"21t FAILED", 1, true); got != "â\ufffd21t FAILED" {
			t.Errorf("%U gives %q", r, got)
		}
	}
}

func TestAnUnfinishedSequenceEndsWithItsLine(t *testing.T) {
	t.Parallel()
	for _, start := range []string{"\x1b]0;x", "\x1bPx", "\x1bXx", "\x1b^x", "\x1b_x", "\x1bkx", "\x1b", "\x1b(", "\x1b[1", "\x1b[" + strings.Repeat("1", 300)} {
		if got, _ := filter("a"+start+"\n3 FAILED\n", 1, false); got != "a\n3 FAILED\n" {
			t.Errorf("%q gives %q", start, got)
		}
	}
}

func TestWhatIsLeftOnIsTurnedOff(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		"\x1b[8m":                      "\x1b[0m",
		"\x1b[8m\x1b7\x1b[0m\x1b8":     "\x1b[0m",
		"\x1b[?25l\x1b[?1003;2004h":    "\x1b[?25h\x1b[?1003l\x1b[?2004l",
		"\x1b[8m\x1b[?1049h\x1b[0m":    "\x1b[?1049l\x1b[0m",
		"\x1b)0\x0e\x1b[2;3r\x1b=\x1b": "\x1b7\x1b[r\x1b8\x1b>\x1b)B\x0f",
		"cut \xe2\x82":                 "\ufffd",
	} {
		if _, got := filter(input, 1, false); got != want {
			t.Errorf("after %q, Close writes %q, want %q", input, got, want)
		}
	}
}

// whole is a second description of what may be written, as a terminal would split it.
var whole = regexp.MustCompile(`^(?:[^\x00-\x1f\x7f-\x9f]|[\a-\x0f]|\x1b[78DEM=>]|\x1b[()][0B]|\x1b\[(?:[0-9;:]*[@-MPSTXZ\x60abdefmr]|[su]|4[hl]|\?[0-9;]+[hl]|[0-6]? q))*$`)

type wholeWrites struct {
	*testing.T
	all strings.Builder
}

func (w *wholeWrites) Write(p []byte) (int, error) {
	if !utf8.Valid(p) || !whole.Match(p) {
		w.Errorf("wrote %q, which is unsafe, or which another stream could complete", p)
	}
	return w.all.Write(p)
}

func check(t *testing.T, input string, split int) {
	out := &wholeWrites{T: t}
	w := &Writer{To: out}
	_, _ = w.Write([]byte(input[:split]))
	_, _ = w.Write([]byte(input[split:]))
	w.Close()
	if written, reset := filter(input, len(input), false); written+reset != out.all.String() {
		t.Errorf("%q gives %q, but %q when it is split at %d", input, written+reset, &out.all, split)
	}
	if strings.Count(out.all.String(), "\n") != strings.Count(input, "\n") {
		t.Errorf("%q gives %q, which has lost a line", input, &out.all)
	}
	if again, reset := filter(out.all.String(), 7, false); again != out.all.String() || reset != "" {
		t.Errorf("%q gives %q, which a second pass makes %q and %q", input, &out.all, again, reset)
	}
}

func TestRandomOutputIsSafe(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 6))
	pieces := strings.Split("\x1b|\x1b[|\x1b[|\x1b[?|\x1b]|\u009b|\x9b|\xc2|\a|\x0e|\x18|\n|\\|(|0|1|4|6|7|8|25|1049|;| |m|h|l|r|q|n|u|c|P|é", "|")
	for range 20_000 {
		input := ""
		for range random.IntN(16) {
			input += pieces[random.IntN(len(pieces))]
		}
		check(t, input, random.IntN(len(input)+1))
	}
}

func FuzzWriter(f *testing.F) {
	f.Add("a\x1b]52;c;AA\a\x1b[?1049h\x1b[8m\u009b21t\x1b(0\x1b7\x1b[2;3r\x1bc", uint(3))
	f.Fuzz(func(t *testing.T, input string, split uint) { check(t, input, int(split%uint(len(input)+1))) })
}
