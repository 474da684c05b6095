package fleet

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// A Recipe is what a build made: all that a sandbox needs, to start from it. It never changes.
type Recipe struct {
	Build         string
	Image, Digest string
	// Size is that of its saved disk, and zero if it has none.
	Size         int64
	Env          []string
	User, Dir    string
	Start, Ready string
	CPUs         float64
	Memory       policy.Size
	Built        time.Time

	disk string
	// holds counts the starts that may yet open the disk. The shelf's lock guards it, and dropped.
	holds   int
	dropped bool
}

// withTemplate completes a request that names a template of the tenant's. release must be called.
func (f *Fleet) withTemplate(key tenant.Key, r Request) (_ Request, release func()) {
	if r.recipe != nil || slices.Contains([]string{"", BaseTemplate, InterpreterTemplate}, r.Template) {
		return r, func() {}
	}
	if r.recipe, release = f.shelf().hold(key.Tenant, r.Template); r.recipe == nil {
		return r, release
	}
	env := byName(r.recipe.Env)
	maps.Copy(env, r.Env)
	r.Env, r.User, r.Dir = env, cmp.Or(r.User, r.recipe.User), r.recipe.Dir
	r.Limits.CPUs, r.Limits.Memory = cmp.Or(r.Limits.CPUs, r.recipe.CPUs), cmp.Or(r.Limits.Memory, r.recipe.Memory)
	return r, release
}

func byName(variables []string) map[string]string {
	env := map[string]string{}
	for _, v := range variables {
		name, value, _ := strings.Cut(v, "=")
		env[name] = value
	}
	return env
}

// rootFor returns a request's image and saved disk, given the ceiling's image.
func (f *Fleet) rootFor(r Request, own string) (name, disk string, err error) {
	if r.recipe == nil {
		name, err = f.imageFor(r.Template, own)
		return name, "", err
	}
	// The ceiling may have changed since the build, and the image too.
	if err := f.mayBuildOn(r.recipe.Image, own); err != nil {
		return "", "", err
	}
	if f.pullsImages { // a registry still has the image that it was built on
		return (&image.Image{Name: r.recipe.Image, Digest: r.recipe.Digest}).Reference(), r.recipe.disk, nil
	} else if err := (&build.State{Image: r.recipe.Image, Digest: r.recipe.Digest}).CheckImage(f.Home); err != nil {
		return "", "", Invalid("the template can't be used: %v", err)
	}
	return r.recipe.Image, r.recipe.disk, nil
}

// mayBuildOn takes a canonical name. The store is the operator's, and not for several tenants to browse.
func (f *Fleet) mayBuildOn(name, own string) error {
	standard, err := f.imageFor(BaseTemplate, own)
	standard, _ = image.Canonical(standard)
	if f.pullsImages { // whose templates have the name as the policy spells it
		name, _ = image.Canonical(name)
	}
	if own, _ = image.Canonical(own); err != nil || name == standard || name == own {
		return err
	} else if name == image.HostName || f.pullsImages || f.Policy.Risk.Tenants == policy.MultiTenant {
		return netrules.Exceeds("this server's templates can't start from the image %.200s: start from the base image, or from a template", name)
	}
	return nil
}

// shell runs a script with bash, as E2B does, where the image has that.
func shell(script string) []string {
	return []string{"/bin/sh", "-c", `exec "$(command -v bash || echo sh)" -c "$0"`, script}
}

// waitForPort is what the SDKs send for that. Few images have ss.
var waitForPort = regexp.MustCompile(`^\[ -n "\$\(ss -Htuln sport = :(\d+)\)" \]$`)

// awaitReady tries a ready command until it succeeds, for as long as one command may run.
func (b *Box) awaitReady(ctx context.Context, r *Recipe, log io.Writer) error {
	if r.Ready == "" {
		return nil
	}
	ready := waitForPort.ReplaceAllString(r.Ready, `(: <>/dev/tcp/localhost/$1) 2>/dev/null || $0 2>/dev/null`)
	args := append([]string{"/bin/sh", "-c", `until "$@"; do sleep 0.1; done`, "sh"}, shell(ready)...)
	if err := build.Succeed(ctx, b.Sandbox, sandbox.Command{Args: args, Env: b.Env, Dir: r.Dir, Stdout: log, OneOutput: true}); err != nil {
		return fmt.Errorf("the template's ready command never succeeded: %w", err)
	}
	return nil
}

// Dir returns where commands start, if the sandbox's template says so.
func (b *Box) Dir() string { return b.request.Dir }

// startUp runs a template's start command, and waits until it is ready.
func (b *Box) startUp(ctx context.Context, r *Recipe) error {
	if r == nil {
		return nil
	}
	if r.Start != "" { // as a leftover, since a command would end at the policy's timeout
		args := append([]string{"/bin/sh", "-c", `"$@" >/dev/null 2>&1 &`, "sh"}, shell(r.Start)...)
		if err := build.Succeed(ctx, b.Sandbox, sandbox.Command{Args: args, Env: b.Env, Dir: r.Dir}); err != nil {
			return fmt.Errorf("the template's start command: %w", err)
		}
	}
	return b.awaitReady(ctx, r, nil)
}

// tryStartUp is like startUp, but shows the output, and fails as soon as the start command does.
func (b *Box) tryStartUp(ctx context.Context, r *Recipe, log io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if r.Start == "" {
			return
		}
		if err := build.Succeed(ctx, b.Sandbox, sandbox.Command{Args: shell(r.Start), Env: b.Env, Dir: r.Dir, Stdout: log, OneOutput: true}); err != nil {
			cancel(fmt.Errorf("the start command failed: %w", err))
		}
	}()
	err := b.awaitReady(ctx, r, log)
	if r.Ready == "" { // then one that fails at once is all that can be caught
		select {
		case <-ended:
		case <-time.After(time.Second):
		}
	}
	err = cmp.Or(context.Cause(ctx), err)
	cancel(nil)
	<-ended
	return err
}

// startingPoint returns the state before a build's first step. release must be called.
func (f *Fleet) startingPoint(key tenant.Key, d Definition) (_ *build.State, release func(), err error) {
	const e2bBase = "e2bdev/base"
	r, asked := Request{Template: cmp.Or(d.FromTemplate, BaseTemplate)}, ""
	if name, _, _ := strings.Cut(d.FromImage, ":"); d.FromImage != "" && name != e2bBase {
		if d.FromTemplate != "" {
			return nil, nil, Invalid("a template starts from an image or from a template, and not from both")
		}
		if name, err = image.Canonical(d.FromImage); err != nil {
			return nil, nil, Invalid("%v", err)
		}
		r.Template, asked = "", name
	}
	r, drop := f.withTemplate(key, r)
	defer func() {
		if err != nil {
			drop()
		}
	}()
	o, _, _, err := f.narrow(key, &r)
	if err != nil {
		return nil, nil, err
	}
	name := o.Policy.Image
	if asked != "" {
		if err := f.mayBuildOn(asked, name); err != nil {
			return nil, nil, err
		}
		name = asked
	}
	var im *image.Image
	if f.pullsImages {
		if im, err = sandbox.Pull(context.Background(), o); err != nil {
			return nil, nil, err
		}
	} else if im, err = image.Lookup(f.Home, name); err != nil {
		return nil, nil, Invalid("%v", errhint.With(fmt.Errorf("the server has no usable image %.200s, and pulls none for a request", name),
			"Its operator can store it: berm image pull "+name))
	}
	s := build.From(im, image.User, image.Home)
	if from := r.recipe; from != nil {
		s.Resume(from.disk)
		s.Env, s.User, s.Dir = from.Env, from.User, from.Dir
	}
	return s, func() { im.Close(); drop() }, nil
}
