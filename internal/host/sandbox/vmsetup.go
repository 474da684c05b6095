package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/berm-sandbox/berm/internal/host/tier/microvm"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// SetUpVMs prepares the request's kernel, boots it, and makes a disk of an image. It returns what the tier then is.
func SetUpVMs(ctx context.Context, kernel image.Request, imageName string, progress io.Writer) (string, error) {
	report, err := image.Do(ctx, kernel, nil, progress)
	if err = errors.Join(err, microvm.New(kernel.Home).ClearProbeCache()); err != nil {
		return "", err
	}
	fmt.Fprintf(progress, "berm: %s; booting it\n", report)
	o := Options{Home: kernel.Home, Tier: plan.MicroVM}
	p, err := Check(ctx, o)
	if err != nil {
		return "", err
	}
	im, err := image.Open(ctx, o.Home, imageName, progress)
	if errors.Is(err, image.ErrNoBase) {
		if _, err = image.Do(ctx, image.Request{Verb: image.Build, Home: o.Home, Name: imageName, Suite: kernel.Suite, Mirror: kernel.Mirror}, nil, progress); err == nil {
			im, err = image.Lookup(o.Home, imageName)
		}
	}
	if err != nil {
		return "", err
	}
	defer im.Close()
	_, err = im.Disk(ctx, progress)
	return p.Ladder[len(p.Ladder)-1].Detail, err
}
