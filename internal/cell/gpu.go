package cell

import (
	"maps"
	"slices"

	"github.com/berm-sandbox/berm/internal/gpu"
	"github.com/berm-sandbox/berm/internal/jail"
)

// describeGPU adds the spec's GPU to the jail, if it has one.
func (b *boot) describeGPU() {
	g := b.spec.GPU
	if g == nil {
		return
	}
	for _, d := range g.Devices {
		b.jail.GPU = append(b.jail.GPU, jail.Source{Host: d.Host, Guest: d.Path})
	}
	for _, dir := range []string{gpu.Dir, gpu.Dir + "/bin", gpu.Dir + "/lib"} {
		b.jail.Nodes = append(b.jail.Nodes, jail.Node{Kind: jail.Dir, Path: dir, Mode: 0o755})
	}
	for _, name := range slices.Sorted(maps.Keys(g.Files)) {
		b.jail.Nodes = append(b.jail.Nodes, jail.Node{Kind: jail.Bind, Path: name, Data: g.Files[name]})
	}
}
