package gitdir

import (
	"fmt"
	"strings"
)

// A Setting is one line of a config file. Section and Key are in lower case.
type Setting struct {
	Section, Subsection, Key, Value string
}

// Name is the setting's as `git config` takes it.
func (s Setting) Name() string {
	if s.Subsection == "" {
		return s.Section + "." + s.Key
	}
	return s.Section + "." + s.Subsection + "." + s.Key
}

// pattern is the name with * for any subsection.
func (s Setting) pattern() string {
	if s.Subsection != "" {
		s.Subsection = "*"
	}
	return s.Name()
}

const (
	byteOrderMark = "\ufeff"
	keyCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-"
)

// ParseConfig reads the syntax of git-config(1), and follows no include. A key with no
// value gets "true". With an error it returns the settings that came before it.
func ParseConfig(data []byte) (settings []Setting, _ error) {
	text := strings.ReplaceAll(strings.TrimPrefix(string(data), byteOrderMark), "\r\n", "\n") + "\n"
	p := configParser{text}
	var current Setting
	for p.skip(" \t\r\n"); p.rest != ""; p.skip(" \t\r\n") {
		start, ok := len(text)-len(p.rest), true
		switch p.rest[0] {
		case '#', ';':
			_, p.rest, _ = strings.Cut(p.rest, "\n")
		case '[':
			current, ok = p.header()
		default:
			if ok = current.Section != "" && p.assignment(&current); ok {
				settings = append(settings, current)
			}
		}
		if !ok {
			return settings, fmt.Errorf("line %d is not in git's config syntax", 1+strings.Count(text[:start], "\n"))
		}
	}
	return settings, nil
}

type configParser struct{ rest string }

// skip passes over a run of the characters in set, and returns it.
func (p *configParser) skip(set string) string {
	run := p.rest[:len(p.rest)-len(strings.TrimLeft(p.rest, set))]
	p.rest = p.rest[len(run):]
	return run
}

// next returns a newline at the end of the text.
func (p *configParser) next() byte {
	if p.rest == "" {
		return '\n'
	}
	c := p.rest[0]
	p.rest = p.rest[1:]
	return c
}

func (p *configParser) header() (s Setting, ok bool) {
	p.next()
	name := strings.ToLower(p.skip(keyCharacters + "."))
	s.Section, s.Subsection, _ = strings.Cut(name, ".")
	if p.skip(" \t\r") == "" {
		return s, s.Section != "" && p.next() == ']'
	} else if p.next() != '"' {
		return s, false
	}
	quoted := []byte(name[len(s.Section):] + ".")[1:]
	for c := p.next(); c != '"'; c = p.next() {
		if c == '\\' {
			c = p.next()
		}
		if c == '\n' || c == 0 {
			return s, false
		}
		quoted = append(quoted, c)
	}
	s.Subsection = string(quoted)
	return s, s.Section != "" && p.next() == ']'
}

func (p *configParser) assignment(s *Setting) (ok bool) {
	if s.Key = strings.ToLower(p.skip(keyCharacters)); s.Key == "" || s.Key[0] < 'a' {
		return false
	}
	p.skip(" \t")
	switch p.next() {
	case '\n':
		s.Value, ok = "true", true
	case '=':
		s.Value, ok = p.value()
	}
	return ok
}

func (p *configParser) value() (_ string, ok bool) {
	var value, spaces []byte
	for quoted := false; ; {
		c := p.next()
		switch {
		case c == '\n':
			return string(value), !quoted
		case c == 0:
			return "", false
		case !quoted && (c == '#' || c == ';'):
			_, p.rest, _ = strings.Cut(p.rest, "\n")
			return string(value), true
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(value) > 0 {
				spaces = append(spaces, c)
			}
			continue
		}
		value, spaces = append(value, spaces...), nil
		if c == '"' {
			quoted = !quoted
		} else if c != '\\' {
			value = append(value, c)
		} else if escape := strings.IndexByte("ntb\\\"\n", p.next()); escape < 0 {
			return "", false
		} else {
			value = append(value, []string{"\n", "\t", "\b", `\`, `"`, ""}[escape]...)
		}
	}
}

// FormatConfig writes settings so that git reads exactly those, whatever their values hold.
func FormatConfig(settings []Setting) []byte {
	var out []byte
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	last := ""
	for _, s := range settings {
		header := "[" + s.Section + "]\n"
		if s.Subsection != "" {
			header = "[" + s.Section + ` "` + quote(s.Subsection) + "\"]\n"
		}
		if header != last {
			out, last = append(out, header...), header
		}
		value := quote(s.Value)
		if strings.ContainsAny(value, " \t\r#;") {
			value = `"` + value + `"`
		}
		out = fmt.Appendf(out, "\t%s = %s\n", s.Key, value)
	}
	return out
}

// lookup returns the last value of a setting.
func lookup(settings []Setting, name string) (value string) {
	for _, s := range settings {
		if s.Name() == name {
			value = s.Value
		}
	}
	return value
}

// HashSize is the length in bytes of an object's name, in a repository with these settings.
func HashSize(settings []Setting) int {
	if lookup(settings, "extensions.objectformat") == "sha256" {
		return 32
	}
	return 20
}
