//go:build ruleguard

// Package gorules has berm's own lint rules, which golangci-lint runs through gocritic.
package gorules

import "github.com/quasilyte/go-ruleguard/dsl"

// eagerCall keeps cmp.Or to choosing among errors that are already in hand, or that are only being built or read.
func eagerCall(m dsl.Matcher) {
	m.Match(`cmp.Or($first, $*_, $f($*_), $*_)`).
		Where(m["first"].Type.Is("error") && !m["f"].Text.Matches(`^(context\.Cause|errors\.New|unwrapRPCError|filetree\.Cause|.*\.(Errorf|Err|Gone))$`)).
		Report("cmp.Or calls $f even after an error, and then drops its error: use a plain return, or errors.Join for clean-up")
}
