package launcher

import (
	"maps"
	"slices"

	"github.com/berm-sandbox/berm/internal/host/launcher/gpu"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// describeGPU adds the spec's GPU to the jail, if it has one.
func (b *boot) describeGPU() {
	g := b.spec.GPU
	if g == nil {
		return
	}
	for _, d := range g.Devices {
		b.jailSpec.GPU = append(b.jailSpec.GPU, jailspec.Source{Host: d.Host, Guest: d.Path})
	}
	for _, dir := range []string{gpu.Dir, gpu.Dir + "/bin", gpu.Dir + "/lib"} {
		b.jailSpec.Nodes = append(b.jailSpec.Nodes, jailspec.Node{Kind: jailspec.Dir, Path: dir, Mode: 0o755})
	}
	for _, name := range slices.Sorted(maps.Keys(g.Files)) {
		b.jailSpec.Nodes = append(b.jailSpec.Nodes, jailspec.Node{Kind: jailspec.Bind, Path: name, Data: g.Files[name]})
	}
}
