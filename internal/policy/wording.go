package policy

import (
	"fmt"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

func fix(err error, remedy string) error { return errhint.With(err, remedy) }

// clip makes text from a file or flag short and safe to print.
func clip(s string) string {
	const most = 100
	if len(s) > most {
		s = strings.ToValidUTF8(s[:most], "") + "..."
	}
	return termsafe.Line(s)
}

func quote(s string) string { return `"` + clip(s) + `"` }

// oneOf returns a parser for an enumeration, in any letter case.
func oneOf[T ~string](values ...T) func(string) (T, error) {
	return func(s string) (T, error) {
		names := make([]string, len(values))
		for i, v := range values {
			if strings.EqualFold(s, string(v)) {
				return v, nil
			}
			names[i] = string(v)
		}
		return "", fix(fmt.Errorf("unknown value %s", quote(s)), suggest(s, names))
	}
}

// suggest names the choice nearest to a wrong word, or else all the choices.
func suggest(word string, choices []string) string {
	if best := nearest(word, choices); best != "" {
		return fmt.Sprintf("Did you mean %q?", best)
	}
	return "Use one of: " + strings.Join(choices, ", ") + "."
}

func nearest(word string, choices []string) string {
	word = strings.ToLower(clip(word))
	best, least := "", 1+max(1, min(3, len(word)/3))
	for _, choice := range choices {
		if d := distance(word, strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	if best != "" || len(word) < 3 {
		return best
	}
	// Abbreviated or embellished: mem, budget, max_output.
	for _, choice := range choices {
		if lower := strings.ToLower(choice); strings.Contains(lower, word) || len(lower) > 3 && strings.Contains(word, lower) {
			return choice
		}
	}
	return ""
}

// distance counts the edits from a to b. Swapping two neighbours is one edit.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], d[i-2][j-2]+1)
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
