package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/wasmcache"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// Plan returns the plan that [Start] would make. It tries no tier, and so is quick.
func Plan(o Options) (*plan.Plan, error) {
	t, err := prepare(o)
	if err != nil {
		return nil, err
	}
	return plan.Make(t.request), nil
}

// Check returns the plan, or why no sandbox could start on it. It tries the chosen tier alone.
func Check(ctx context.Context, o Options) (*plan.Plan, error) {
	t, err := prepare(o)
	if err != nil {
		return nil, err
	}
	p := t.probedPlan(ctx)
	if err := p.Refusal(); err != nil {
		return nil, err
	}
	if p.Traits().PullsImages {
		_, err = t.pull(ctx, p)
	} else {
		err = t.probe(ctx, p.Tier)
	}
	if err != nil {
		return nil, fmt.Errorf("can't start a sandbox on the %s tier: %w", p.Tier, err)
	}
	return p, nil
}

// Pull returns the image of a task whose tier pulls images, by starting a sandbox.
func Pull(ctx context.Context, o Options) (*image.Image, error) {
	t, err := prepare(o)
	if err != nil {
		return nil, err
	}
	p := plan.Make(t.request)
	if err := p.Refusal(); err != nil {
		return nil, err
	}
	return t.pull(ctx, p)
}

func (t *task) pull(ctx context.Context, p *plan.Plan) (*image.Image, error) {
	im, err := t.openImage(ctx, p)
	if err != nil {
		return nil, err
	}
	m, err := t.bootInternal(ctx, p.Tier, tier.Spec{Image: im, Limits: t.Policy.Limits, GPU: t.gpu})
	if err != nil {
		return nil, err
	}
	return m.image, m.Destroy()
}

// Request returns what the task's plan depends on. Each tier that claims to be
// available is tried, by running a command in it, so this is slower than [Start].
// It pulls no image.
func Request(ctx context.Context, o Options) (plan.Request, error) {
	t, err := prepare(o)
	if err != nil {
		return plan.Request{}, err
	}
	var probes sync.WaitGroup
	for i := range t.request.Offers {
		if offer := &t.request.Offers[i]; offer.Available {
			probes.Go(func() {
				if t.probeOffer(ctx, offer); !offer.Available {
					return
				}
				if err := t.probe(ctx, offer.Tier); err != nil {
					detail, remedy := errhint.Split(err)
					*offer = plan.Offer{Tier: offer.Tier, Traits: offer.Traits, Supports: offer.Supports, Detail: detail, Remedy: remedy}
				}
			})
		}
	}
	probes.Wait()
	if im, err := image.Lookup(t.Home, plan.Make(t.request).Image); err == nil {
		im.Close()
	} else if !errors.Is(err, image.ErrAbsent) {
		t.request.Obstacles = []string{err.Error()}
	}
	return t.request, context.Cause(ctx)
}

// probe runs a command of berm's own on a tier.
func (t *task) probe(ctx context.Context, on plan.Tier) (err error) {
	spec, command := tier.Spec{Limits: t.Policy.Limits}, []string{"true"}
	if on == plan.WASM {
		var runtime string
		runtime, err = binaries.WASM.Find()
		spec.Image, spec.Mounts, command = image.Empty(), []tier.Mount{tier.InternalMount(runtime, wasmcache.Runtime)}, []string{wasmcache.Runtime, "probe"}
	} else if t.traits(on).ImageAsDisk { // it has no image for sure, but its claim shows that the guest works
		spec.Image, command = image.Empty(), nil
	} else if spec.Image, err = image.Host(); err == nil && t.Policy.Image == image.HostName {
		err = t.private.checkImage(spec.Image)
	}
	if err != nil {
		return err
	}
	m, err := t.bootInternal(ctx, on, spec)
	if err != nil {
		return err
	} else if command == nil {
		return m.Destroy()
	}
	if err := m.step(ctx, startTimeout, func() error { return m.runInternal(strings.NewReader(""), command...) }); err != nil {
		return err // the step has destroyed the machine
	}
	return m.Destroy()
}
