package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// A Tier is a kind of isolation.
type Tier string

// The tiers, cheapest first.
const (
	WASM      Tier = "wasm"
	Container Tier = "container"
	GVisor    Tier = "gvisor"
	MicroVM   Tier = "microvm"
)

func tiers() []Tier { return []Tier{WASM, Container, GVisor, MicroVM} }

// ParseTier reads a tier's name. "auto" and "" give the empty tier.
func ParseTier(s string) (Tier, error) {
	t := Tier(strings.ToLower(strings.TrimSpace(s)))
	switch {
	case t == "" || t == "auto":
		return "", nil
	case slices.Contains(tiers(), t):
		return t, nil
	}
	return "", errhint.With(fmt.Errorf(`unknown tier "%s"`, termsafe.Line(s)), "Use one of: auto, wasm, container, gvisor, microvm.")
}

// MarshalJSON writes the empty tier as null.
func (t Tier) MarshalJSON() ([]byte, error) {
	if t == "" {
		return []byte("null"), nil
	}
	return strconv.AppendQuote(nil, string(t)), nil
}

// below compares two floors. wasm is never one.
func (t Tier) below(other Tier) bool { return slices.Index(tiers(), t) < slices.Index(tiers(), other) }
