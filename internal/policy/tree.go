package policy

import (
	"fmt"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// What a file may come to once its aliases are expanded.
const (
	maxValues   = 200_000
	maxExpanded = 4 * maxFileSize
)

type kind int

const (
	null kind = iota
	scalar
	sequence
	mapping
)

// A node is a value of the file, with aliases and merge keys resolved. Scalars
// stay text: the key says what they mean, so 010, "1" and no hold no surprise.
type node struct {
	kind    kind
	line    int
	text    string // of a scalar; for a null, "" when nothing at all was written
	items   []*node
	entries []entry
}

type entry struct {
	key    string
	line   int
	value  *node
	merged bool // came through <<, so it yields to an earlier entry
}

// expandedSize is the size of a tree with its aliases expanded.
type expandedSize struct{ values, bytes int }

type anchor struct {
	node *node
	expandedSize
}

type builder struct {
	anchors map[string]anchor
	expandedSize
}

func readTree(data []byte) (*node, error) {
	text, err := cleanText(data)
	if err != nil {
		return nil, err
	}
	doc, err := parseYAML(text)
	if err != nil || doc == nil {
		return &node{line: 1}, err
	}
	b := builder{anchors: map[string]anchor{}}
	return b.build(doc)
}

func (b *builder) build(from ast.Node) (*node, error) {
	n := &node{line: from.GetToken().Position.Line}
	b.values++
	switch from := from.(type) {
	case *ast.AnchorNode:
		before := b.expandedSize
		value, err := b.build(from.Value)
		// Only a finished value gets its name, so none can contain itself.
		b.anchors[unmask(from.Name.GetToken().Value)] = anchor{value, expandedSize{b.values - before.values, b.bytes - before.bytes}}
		return value, err
	case *ast.AliasNode:
		return b.alias(unmask(from.Value.GetToken().Value), n.line)
	case *ast.MappingNode:
		return n, b.mapping(n, from.Values...)
	case *ast.MappingValueNode:
		return n, b.mapping(n, from)
	case *ast.SequenceNode:
		return n, b.sequence(n, from)
	case *ast.NullNode:
		if from.Token.Type != token.ImplicitNullType {
			n.text = from.Token.Value
		}
		return n, nil
	case *ast.LiteralNode:
		n.text = from.Value.Value
	case ast.ScalarNode:
		n.text = from.GetToken().Value
	default:
		return nil, faultAt(n.line, "this part of YAML has no meaning in a policy", "Use plain keys, lists and values.")
	}
	n.kind, n.text = scalar, strings.TrimSpace(unmask(n.text))
	b.bytes += len(n.text)
	return n, checkScalar(n)
}

func checkScalar(n *node) error {
	if strings.IndexAny(n.text, curlyQuotes) == 0 {
		return curlyFault(n.line)
	}
	if strings.ContainsRune(n.text, '\ufffd') {
		return faultAt(n.line, "this value is not in UTF-8", "Save the file as UTF-8.")
	}
	return nil
}

// alias shares the anchor's node, and counts it as if it were a copy.
func (b *builder) alias(name string, line int) (*node, error) {
	a, ok := b.anchors[name]
	switch {
	case !ok && strings.Contains(name, "."):
		return nil, wildcardFault(line, "*"+name)
	case !ok:
		return nil, faultAt(line, "the alias *"+clip(name)+" has no anchor above it", "Mark a value with &"+clip(name)+" first, or put this one in quotes.")
	}
	b.values += a.values
	b.bytes += a.bytes
	if b.values > maxValues || Size(b.bytes) > maxExpanded {
		return nil, faultAt(line, fmt.Sprintf("aliases expand the file to more than %d values or %s", maxValues, maxExpanded), "Use fewer aliases.")
	}
	return a.node, nil
}

func (b *builder) sequence(n *node, from *ast.SequenceNode) error {
	n.kind = sequence
	for _, value := range from.Values {
		item, err := b.build(value)
		if err != nil {
			return err
		}
		// After a dash with nothing behind it, the parser takes the key below
		// for the list's item, which would move that key out of its section.
		if !from.IsFlowStyle && item.kind == mapping && keyColumn(value) <= from.Start.Position.Column {
			return faultAt(from.Start.Position.Line, "this list ends in a dash with nothing after it", "Remove the dash.")
		}
		n.items = append(n.items, item)
	}
	return nil
}

// keyColumn gives where a block mapping's keys start, and for any other value
// a column that is right of everything.
func keyColumn(value ast.Node) int {
	if m, ok := value.(*ast.MappingNode); ok && !m.IsFlowStyle && len(m.Values) > 0 {
		return m.Values[0].Key.GetToken().Position.Column
	}
	return int(maxFileSize)
}

func (b *builder) mapping(n *node, pairs ...*ast.MappingValueNode) error {
	n.kind = mapping
	var merged []entry
	for _, pair := range pairs {
		key, err := b.build(pair.Key)
		if err != nil {
			return err
		}
		value, err := b.build(pair.Value)
		if err != nil {
			return err
		}
		if !pair.Key.IsMergeKey() {
			n.entries = append(n.entries, entry{key: key.text, line: key.line, value: value})
			continue
		}
		if merged != nil {
			return faultAt(key.line, "<< is given twice", "Merge several mappings with one key: <<: [*a, *b]")
		}
		for _, source := range value.list() {
			if source.kind != mapping {
				return faultAt(key.line, "<< can only merge mappings", "Give it the alias of a mapping: <<: *name")
			}
			if merged, err = inherit(merged, source); err != nil {
				return err
			}
		}
	}
	n.entries = append(n.entries, merged...)
	return nil
}

// inherit adds source's entries to merged. Its duplicates are refused here,
// because once merged they would pass for overridden keys.
func inherit(merged []entry, source *node) ([]entry, error) {
	entries, err := source.distinct(strings.ToLower)
	for _, e := range entries {
		e.merged = true
		merged = append(merged, e)
	}
	return merged, err
}

// distinct returns a mapping's entries, one for each key as fold spells it.
func (n *node) distinct(fold func(string) string) ([]entry, error) {
	var entries []entry
	lines := map[string]int{}
	for _, e := range n.entries {
		first, seen := lines[fold(e.key)]
		if !seen {
			lines[fold(e.key)] = e.line
			entries = append(entries, e)
		} else if !e.merged {
			return nil, faultAt(e.line, fmt.Sprintf("%s is given twice, here and on line %d", quote(e.key), first), "Keep one, or merge the two.")
		}
	}
	return entries, nil
}

// list returns a sequence's items without the nulls. Any other value is a
// list of one.
func (n *node) list() []*node {
	items := n.items
	if n.kind != sequence {
		items = []*node{n}
	}
	var present []*node
	for _, item := range items {
		if item.kind != null {
			present = append(present, item)
		}
	}
	return present
}
