package policy

import (
	"errors"
	"strings"

	"github.com/goccy/go-yaml/token"
)

// explain rewords the parser's error. Its own text would quote the lines
// around the fault, which may hold a pasted credential.
func explain(err error, lines []string) error {
	var syntax interface {
		GetToken() *token.Token
		GetMessage() string
	}
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		return faultAt(1, "this is not YAML or JSON", "Check that this is the right file.")
	}
	number := min(max(syntax.GetToken().Position.Line, 1), len(lines))
	line, message := lines[number-1], syntax.GetMessage()
	switch body := strings.TrimSpace(line); {
	case strings.HasPrefix(message, "'@'"):
		return faultAt(number, "YAML doesn't let a value start with @", `Put it in quotes: "@pypi"`)
	case strings.ContainsAny(line, curlyQuotes):
		return curlyFault(number)
	case strings.HasPrefix(body, "```"):
		return faultAt(number, "this is a Markdown code fence", "Remove the ``` lines.")
	case strings.HasPrefix(body, "//"), strings.Contains(line, " //"), strings.HasPrefix(body, "/*"):
		return slashFault(number)
	case strings.HasPrefix(body, "<<<<<<<"), strings.HasPrefix(body, "======="):
		return faultAt(number, "this is a marker of a merge conflict", "Finish the merge.")
	case strings.Contains(message, "alias"), strings.Contains(line, "[*"):
		return wildcardFault(number, "*.example.org")
	case strings.Contains(message, "escape"), strings.Contains(message, "double-quoted") && strings.Contains(line, `\`):
		return faultAt(number, "between double quotes, a backslash starts an escape", `Write \\ for a backslash, or use single quotes.`)
	case strings.Contains(message, "mapping value is not allowed") && strings.Count(line+" ", ": ") > 1:
		return faultAt(number, `this value has ": " in it, which YAML reads as another key`, "Put the value in quotes, or the key on a line of its own.")
	case strings.Contains(message, "mapping value is not allowed") && number < len(lines):
		return faultAt(number+1, "this line is indented further than the one above, which already has its value", "Line the two up.")
	}
	return faultAt(number, "this is not valid YAML or JSON: "+clip(message),
		"Check this line and its neighbours: the indentation, a space after each colon, and the commas, brackets and quotes.")
}

const curlyQuotes = "“”‘’„«»"

func curlyFault(line int) error {
	return faultAt(line, "there are typographic quotes, as a word processor makes them", `Use straight quotes: "`)
}

func slashFault(line int) error {
	return faultAt(line, "// and /* don't start a comment here", "Start comments with #, or remove them.")
}

func wildcardFault(line int, host string) error {
	return faultAt(line, "YAML reads a value that starts with * as an alias", "Put it in quotes: "+quote(host))
}
