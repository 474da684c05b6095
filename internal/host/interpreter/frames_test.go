package interpreter

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	m.Run()
}

const testMark = "\x00mark"

func TestOutputIsPartedTheSameHoweverItIsCut(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var stream, wantText, text strings.Builder
		var wantEvents, events []string
		for range rapid.IntRange(0, 8).Draw(t, "parts") {
			said := rapid.StringOf(rapid.RuneFrom([]rune("\x00ma\né😀"))).Draw(t, "text")
			stream.WriteString(said)
			wantText.WriteString(said)
			pieces := rapid.SliceOfN(rapid.StringMatching(`[a-z{}]{0,9}`), 1, 3).Draw(t, "pieces")
			stream.WriteString(testMark + "^" + strings.Join(pieces, "\n"+testMark+"+") + "\n")
			if !rapid.Bool().Draw(t, "interrupted") {
				stream.WriteString(testMark + "$\n")
				wantEvents = append(wantEvents, strings.Join(pieces, ""))
			}
		}
		s := outputSplitter{mark: []byte(testMark), event: func(p []byte) { events = append(events, string(p)) }, text: func(p []byte) {
			if text.Write(p); !utf8.Valid(p) {
				t.Fatalf("%q splits a character", p)
			}
		}}
		for piece := range slices.Chunk([]byte(stream.String()), rapid.IntRange(1, 40).Draw(t, "size")) {
			_, _ = s.Write(piece)
		}
		if text.String() != wantText.String() || !slices.Equal(events, wantEvents) {
			t.Fatalf("got %q and %q, not %q and %q", &text, events, &wantText, wantEvents)
		}
	})
}

func FuzzSplitterHoldsLittle(f *testing.F) {
	f.Add([]byte("a" + testMark + "^{}\n" + testMark + "$\n" + testMark + ".\n"))
	f.Add([]byte(testMark + strings.Repeat("x", 2*maxFrame)))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := outputSplitter{mark: []byte(testMark), text: func([]byte) {}, event: func([]byte) {}, done: func() {}}
		for piece := range slices.Chunk(data, 100) {
			if _, _ = s.Write(piece); len(s.held) > maxFrame+len(testMark) {
				t.Fatalf("it holds %d bytes", len(s.held))
			}
		}
	})
}
