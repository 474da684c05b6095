package gitdir

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// harmless are the settings whose value can't make git run a program, read or write
// another folder, or connect to a host before the user asks it to.
var harmless = []string{
	"core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase", "core.precomposeunicode",
	"core.symlinks", "core.autocrlf", "core.eol", "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse",
	"extensions.objectformat", "extensions.refstorage", "lfs.repositoryformatversion", "init.defaultbranch", "user.name", "user.email",
	"remote.*.fetch", "remote.*.tagopt", "branch.*.merge", "branch.*.description", "submodule.active", "submodule.*.active",
}

// These are compiled on first use, so that berm's start doesn't pay for them.
var (
	// A transport that git doesn't have itself, as in ext::COMMAND, is a program.
	networkURL = lazyRegexp(`^((https?|git|ssh)://(\w[\w.-]*@)?\w[\w.-]*(:\d+)?/|(\w[\w.-]*@)?\w[\w.-]+:/?[\w~])[\w.~+%/@-]*$`)
	remoteName = lazyRegexp(`^(\.|\w[\w.-]*)$`)
	// Over HTTP a token often stands in the user's place, with no password.
	urlCredential = lazyRegexp(`(?i)(https?://)[^/\s]*@|(://[^/\s:@]*):[^/\s]*(@)`)
	secretKey     = lazyRegexp(`token|secret|passw|pass$|api-?key|extraheader`)
)

func lazyRegexp(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// Harmless reports whether a setting that a stranger wrote is safe for the user's git to read.
func (s Setting) Harmless() bool {
	if strings.HasPrefix(s.Subsection, "-") { // git passes these names as arguments
		return false
	}
	switch pattern := s.pattern(); pattern {
	case "remote.*.url", "submodule.*.url":
		return networkURL().MatchString(s.Value)
	case "branch.*.remote": // it may be a URL too
		return remoteName().MatchString(s.Value)
	default:
		return slices.Contains(harmless, pattern) && !strings.HasPrefix(s.Value, "-") || pattern == "remote.*.tagopt" && s.Value == "--no-tags"
	}
}

// WithoutURLCredentials removes the passwords and tokens from the URLs in a text.
func WithoutURLCredentials(text []byte) []byte {
	if !bytes.Contains(text, []byte("://")) || !bytes.Contains(text, []byte("@")) {
		return text
	}
	return urlCredential().ReplaceAll(text, []byte("$1$2$3"))
}

// WithoutCredentials returns a config file less its passwords, tokens and HTTP headers, and says where it found them.
func WithoutCredentials(config []byte) (_ []byte, found []string, _ error) {
	settings, err := ParseConfig(config)
	if err != nil {
		return nil, nil, err
	}
	var kept []Setting
	for _, s := range settings {
		clean := s
		clean.Subsection, clean.Value = string(WithoutURLCredentials([]byte(s.Subsection))), string(WithoutURLCredentials([]byte(s.Value)))
		secret := secretKey().MatchString(s.Key) && s.Section != "alias" ||
			s.Section == "credential" && s.Key == "helper" && strings.HasPrefix(s.Value, "!") || // a script that prints one
			strings.HasSuffix(s.Key, "proxy") && strings.Contains(clean.Value, "@") // a proxy needs no scheme
		if !secret {
			kept = append(kept, clean)
		}
		if secret || clean != s {
			found = append(found, clean.Name())
		}
	}
	if found == nil {
		if bytes.Equal(WithoutURLCredentials(config), config) {
			return config, nil, nil
		}
		found = []string{"a comment"}
	}
	return FormatConfig(kept), found, nil
}
