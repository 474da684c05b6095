package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// The YAML parser's time is quadratic in depth, in the keys of one mapping,
// and in a key's length times the values under it. These are checked on the
// tokens, before it runs.
const (
	maxTokens    = 100_000
	maxDepth     = 16
	maxKeys      = 1_000
	maxKeyLength = 128
)

// parseYAML returns the file's one document, or nil if it has none. JSON is
// read as YAML too.
func parseYAML(text string) (ast.Node, error) {
	tokens, err := oneDocument(lexer.Tokenize(text))
	if err != nil {
		return nil, err
	}
	if err := checkShape(tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, explain(err, text)
	}
	if len(file.Docs) == 0 {
		return nil, nil
	}
	return file.Docs[0].Body, nil
}

// oneDocument drops comments, directives and document markers. The parser
// can't be left to count documents: it drops all that follow an empty one.
func oneDocument(tokens token.Tokens) (token.Tokens, error) {
	var kept token.Tokens
	directiveLine, endLine := 0, 0
	for _, t := range tokens {
		switch line := t.Position.Line; {
		case t.Type == token.CommentType, line == directiveLine:
		case t.Type == token.DirectiveType && kept == nil && t.Next != nil && t.Next.Value == "YAML":
			directiveLine = line
		case t.Type == token.DocumentHeaderType, t.Type == token.DocumentEndType:
			if kept != nil {
				endLine = line
			}
		case endLine != 0:
			return nil, faultAt(endLine, "a second document starts here, and a policy is one document", "Remove this line and merge the two parts.")
		case len(kept) == maxTokens:
			return nil, faultAt(line, fmt.Sprintf("the file has more than %d keys, values and punctuation marks", maxTokens), "Join hosts under wildcards.")
		default:
			kept = append(kept, t)
		}
	}
	return kept, nil
}

// checkShape bounds the parser's work, and catches what it would misread.
func checkShape(tokens token.Tokens) error {
	type block struct{ column, keys int }
	var blocks []block
	flow := 0
	// enter notes an entry of the block at a column, and counts that block's keys.
	enter := func(column, keys int) int {
		for len(blocks) > 0 && blocks[len(blocks)-1].column > column {
			blocks = blocks[:len(blocks)-1]
		}
		if len(blocks) == 0 || blocks[len(blocks)-1].column < column {
			blocks = append(blocks, block{column: column})
		}
		blocks[len(blocks)-1].keys += keys
		return blocks[len(blocks)-1].keys
	}
	for i, t := range tokens {
		line := t.Position.Line
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			flow++
		case token.SequenceEndType, token.MappingEndType:
			flow = max(0, flow-1)
		case token.SequenceEntryType:
			enter(t.Position.Column, 0)
		case token.TagType, token.MappingKeyType:
			return faultAt(line, "YAML's tags (!) and complex keys (?) have no meaning in a policy", "Remove it, or put the value in quotes.")
		case token.MappingValueType:
			if i == 0 {
				break
			}
			key := tokens[i-1]
			if len(key.Value) > maxKeyLength {
				return faultAt(line, fmt.Sprintf("a key is longer than %d characters", maxKeyLength), "Check for a missing quote or line break.")
			}
			if flow == 0 && enter(key.Position.Column, 1) > maxKeys {
				return faultAt(line, fmt.Sprintf("a mapping has more than %d keys", maxKeys), "Check that this is the right file.")
			}
		case token.StringType:
			// The scanner would drop the tab and join the words.
			if strings.Contains(strings.TrimSpace(t.Origin), "\t") && !strings.Contains(t.Value, "\t") {
				return faultAt(line, "there is a tab inside or below this value", "Use spaces.")
			}
		}
		if flow+len(blocks) > maxDepth {
			return faultAt(line, fmt.Sprintf("values are nested more than %d deep", maxDepth), "Check the brackets and the indentation.")
		}
	}
	return nil
}

// explain rewords the parser's error. Its own text would quote the lines
// around the fault, which may hold a pasted credential.
func explain(err error, text string) error {
	var syntax interface {
		GetToken() *token.Token
		GetMessage() string
	}
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		return faultAt(1, "this is not YAML or JSON", "Check that this is the right file.")
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	number := min(max(syntax.GetToken().Position.Line, 1), len(lines))
	line, message := lines[number-1], syntax.GetMessage()
	switch body := strings.TrimSpace(line); {
	case strings.Contains(message, "\t"), strings.Contains(message, "tab character"):
		return faultAt(number, "the line is indented with a tab, which YAML forbids", "Indent with spaces.")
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
	case strings.Contains(message, "alias"):
		return wildcardFault(number, "*.example.org")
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
