package policy

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// People paste credentials where their names belong, so no error in this file
// echoes a source or a variable's name.

func isVariable(s string) bool {
	return madeOf(s, letters+digits+"_") && !madeOf(s[:1], digits) && len(s) <= maxKeyLength
}

func parseSource(s string) (string, error) {
	kind, rest, _ := strings.Cut(s, ":")
	kind, rest = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(rest)
	hidden := strings.ContainsFunc(rest, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' })
	if kind == "env" && isVariable(rest) || (kind == "file" || kind == "command") && rest != "" && !hidden {
		return kind + ":" + rest, nil
	}
	return "", fix(errors.New("this doesn't say where the secret comes from"),
		`Write "env:NAME", "file:PATH" or "command:LINE". The value itself never goes in a policy.`)
}

func parsePlace(s string) (string, error) {
	kind, name, _ := strings.Cut(s, ":")
	kind, name = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)
	switch {
	case kind == "header" && madeOf(name, letters+digits+"-_."):
		return "header:" + canonicalHeader(name), nil
	case kind == "query" && madeOf(name, letters+digits+"-_.[]"):
		return "query:" + name, nil
	}
	return "", fix(errors.New("this is not a place in a request"), `Write "header:NAME" or "query:NAME", such as "header:Authorization".`)
}

// canonicalHeader gives each header one spelling, the usual one: X-Api-Key.
func canonicalHeader(name string) string {
	b := []byte(strings.ToLower(name))
	for i, c := range b {
		if i == 0 || b[i-1] == '-' {
			b[i] = byte(unicode.ToUpper(rune(c)))
		}
	}
	return string(b)
}

// addSecret applies one --secret NAME@HOST[:PORT]. given holds the names that
// earlier flags set: those gain a host, while a secret of the file is replaced.
func (p *Policy) addSecret(flag string, given map[string]bool) error {
	name, target, ok := strings.Cut(flag, "@")
	if !ok || !isVariable(name) || target == "" {
		return fix(errors.New("this is not NAME@HOST"),
			"Name a variable of your environment, not its value, and the host that may get it: --secret GITHUB_TOKEN@api.github.com")
	}
	host, port, err := parseHostPort(target)
	if err != nil {
		return fmt.Errorf("the host after the @: %w", err)
	}
	secret := p.Secrets[name]
	if !given[name] {
		secret = Secret{From: "env:" + name, In: []string{"header:Authorization", "header:X-Api-Key", "header:Api-Key", "header:X-Goog-Api-Key", "header:Private-Token"}}
	}
	secret.Hosts = unique(append(secret.Hosts, host))
	if p.Secrets == nil {
		p.Secrets = map[string]Secret{}
	}
	p.Secrets[name], given[name] = secret, true

	// A rule that is already there stands: an open one beside it would undo
	// its methods and paths.
	for _, r := range p.Network.Allow {
		if r.Host.Covers(host) && (port == 0 || shares(r.Ports, []int{port})) {
			return nil
		}
	}
	p.Network.Allow = append(p.Network.Allow, newRule(host, port))
	return nil
}
