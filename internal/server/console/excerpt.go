package console

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// What an excerpt has at most.
const (
	mostLines = 24
	mostWidth = 400
)

// An excerpt is some of a text's lines.
type excerpt struct {
	Lines []line `json:"lines"`
	Total int    `json:"total"`
	// Cut says that the text has more.
	Cut bool `json:"cut"`
}

type line struct {
	N    int    `json:"n"`
	Text string `json:"text"`
}

// excerptOf takes the lines that keep returns some of. It returns nil for no text.
func excerptOf(text string, keep func(n, total int, text string) (string, bool)) *excerpt {
	if text == "" {
		return nil
	}
	e, n := &excerpt{Lines: []line{}, Total: strings.Count(strings.TrimSuffix(text, "\n"), "\n") + 1}, 0
	for whole := range strings.Lines(text) {
		if rest, ended := strings.CutSuffix(whole, "\n"); ended {
			whole = strings.TrimSuffix(rest, "\r")
		}
		n++
		part, ok := keep(n, e.Total, whole)
		if part = shorten(part, mostWidth); ok {
			e.Lines = append(e.Lines, line{n, part})
		}
		if e.Cut = e.Cut || !ok || part != whole; len(e.Lines) == mostLines {
			e.Cut = e.Cut || n < e.Total
			break
		}
	}
	return e
}

// ends takes the first lines and the last: an error comes last. It takes none of what isn't text.
func ends(text string) *excerpt {
	const head = mostLines * 2 / 3
	binary := strings.IndexByte(text, 0) >= 0
	return excerptOf(text, func(n, total int, text string) (string, bool) {
		return text, !binary && (n <= head || n > total-(mostLines-head))
	})
}

// matches takes the first lines that have what is sought, and of a long one the part that does.
func matches(text string, sought *regexp.Regexp) *excerpt {
	return excerptOf(text, func(_, _ int, text string) (string, bool) {
		at := sought.FindStringIndex(text)
		if at != nil && at[1] > mostWidth && at[0] > mostWidth/4 {
			text = "…" + text[runeStart(text, at[0]-mostWidth/4):]
		}
		return text, at != nil
	})
}

func shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return text[:runeStart(text, most)] + "…"
}

// runeStart moves an offset back to the start of its character.
func runeStart(text string, i int) int {
	for back := 1; back < utf8.UTFMax && i > 0 && !utf8.RuneStart(text[i]); back++ {
		i--
	}
	return i
}
