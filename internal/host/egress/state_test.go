package egress

import (
	"testing"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
)

func TestACloneIsNarrowedBeforeItIsAttached(t *testing.T) {
	t.Parallel()
	p := policy.Default()
	offline, err := netrules.NewFilter(p, netrules.Narrowing{Offline: true})
	if err != nil {
		t.Fatal(err)
	}
	n, err := Prepare(t.Context(), Options{Home: t.TempDir(), Policy: p, Inherited: &State{Filter: offline}})
	if err != nil {
		t.Fatal(err)
	}
	if n.filter.Load() != offline {
		t.Error("the clone would start with the whole of its policy")
	}
}
