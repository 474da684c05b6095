package policy

import (
	"fmt"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// The YAML parser's time is quadratic in depth, in the keys of one mapping, in
// the values left blank, and in a key's length times the values under it.
// These are checked on the tokens, before it runs.
const (
	maxTokens    = 100_000
	maxDepth     = 16
	maxKeys      = 1_000
	maxBlanks    = 2_000
	maxKeyLength = 128
)

// parseYAML returns the file's one document, or nil if it has none. JSON is
// read as YAML too.
func parseYAML(file *text) (ast.Node, error) {
	source := file.source()
	// Scanning a megabyte of brackets would take a second before any limit on
	// the tokens could apply.
	marks := 0
	for _, mark := range [...]string{"[", "]", "{", "}", ",", ": ", ":\n", "- ", "-\n"} {
		marks += strings.Count(source, mark)
	}
	if marks > maxTokens {
		return nil, tooManyTokens()
	}
	tokens, err := oneDocument(lexer.Tokenize(source))
	if err != nil {
		return nil, err
	}
	if err := checkShape(tokens, file.tabIndented); err != nil {
		return nil, err
	}
	if err := checkBlanks(tokens); err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, explain(err, file.lines)
	}
	if len(parsed.Docs) == 0 {
		return nil, nil
	}
	return parsed.Docs[0].Body, nil
}

func tooManyTokens() error {
	return fix(fmt.Errorf("the file has more than %d keys, values and punctuation marks", maxTokens), "Check that this is the right file, or join hosts under wildcards.")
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
			return nil, tooManyTokens()
		default:
			kept = append(kept, t)
		}
	}
	return kept, nil
}

// checkShape bounds the parser's work, and refuses tabs where the indentation
// has meaning, which is outside brackets.
func checkShape(tokens token.Tokens, tabIndented map[int]bool) error {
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
		if flow == 0 && tabIndented[line] && tokens[0].Type != token.MappingStartType {
			return faultAt(line, "the line is indented with a tab, which YAML forbids", "Indent with spaces.")
		}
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
		}
		if flow+len(blocks) > maxDepth {
			return faultAt(line, fmt.Sprintf("values are nested more than %d deep", maxDepth), "Check the brackets and the indentation.")
		}
	}
	return nil
}

// checkBlanks counts the places where the parser would insert a null.
func checkBlanks(tokens token.Tokens) error {
	var open []token.Type
	blanks := 0
	for i := 1; i+1 < len(tokens); i++ {
		before, t, after := tokens[i-1], tokens[i], tokens[i+1]
		switch before.Type {
		case token.SequenceStartType, token.MappingStartType:
			open = append(open, before.Type)
		case token.SequenceEndType, token.MappingEndType:
			open = open[:max(0, len(open)-1)]
		}
		var blank bool
		switch {
		case len(open) > 0: // {a:, b}
			blank = open[len(open)-1] == token.MappingStartType && before.Type != token.MappingValueType &&
				(after.Type == token.CollectEntryType || after.Type == token.MappingEndType) &&
				(t.Type == token.MappingValueType || t.Indicator != token.FlowCollectionIndicator)
		case t.Type == token.SequenceEntryType:
			blank = after.Position.Column <= t.Position.Column
		case t.Type == token.MappingValueType:
			indent := after.Position.Column - before.Position.Column
			blank = indent < 0 || indent == 0 && after.Type != token.SequenceEntryType
		}
		if blank {
			blanks++
		}
		if blanks > maxBlanks {
			return faultAt(t.Position.Line, fmt.Sprintf("more than %d values are left blank", maxBlanks), "Remove the keys that have no value.")
		}
	}
	return nil
}
