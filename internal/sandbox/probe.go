package sandbox

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/berm-sandbox/berm/internal/companion"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/module"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/tier"
)

// Request returns what the task's plan depends on. Each tier that claims to be
// available is tried, by running a command in it, so this is slower than [Start].
// It pulls no image.
func Request(ctx context.Context, o Options) (plan.Request, error) {
	t, err := prepare(o)
	if err != nil {
		return plan.Request{}, err
	}
	if im, err := image.Lookup(t.Home, t.Policy.Image); err == nil {
		im.Close()
	} else if !errors.Is(err, image.ErrAbsent) {
		t.request.Obstacles = []string{err.Error()}
	}
	var probes sync.WaitGroup
	for i := range t.request.Offers {
		if offer := &t.request.Offers[i]; offer.Available {
			probes.Go(func() {
				if err := t.probe(ctx, offer.Tier); err != nil {
					detail, remedy, _ := strings.Cut(err.Error(), "\n  ")
					*offer = plan.Offer{Tier: offer.Tier, Supports: offer.Supports, Detail: detail, Remedy: strings.ReplaceAll(remedy, "\n  ", "\n")}
				}
			})
		}
	}
	probes.Wait()
	return t.request, context.Cause(ctx)
}

// probe runs a command of berm's own on a tier.
func (t *task) probe(ctx context.Context, on plan.Tier) (err error) {
	spec, command := tier.Spec{Limits: t.Policy.Limits}, []string{"true"}
	if on == plan.WASM {
		var runtime string
		runtime, err = companion.WASM.Find()
		spec.Image, spec.Mounts, command = image.Empty(), []tier.Mount{tier.Own(runtime, module.Runtime)}, []string{module.Runtime, "probe"}
	} else if spec.Image, err = image.Host(); err == nil && t.Policy.Image == image.HostName {
		err = t.private.checkImage(spec.Image)
	}
	if err != nil {
		return err
	}
	m, err := t.bootOwn(ctx, on, spec)
	if err != nil {
		return err
	}
	return cmp.Or(m.step(ctx, startTimeout, func() error { return m.runOwn(strings.NewReader(""), command...) }), m.Destroy())
}
