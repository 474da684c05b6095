package fleet

import (
	"cmp"
	"maps"
	"slices"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server/template"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// withTemplate completes a request that names a template of the tenant's. release must be called.
func (f *Fleet) withTemplate(key tenant.Key, r Request) (_ Request, release func()) {
	if r.recipe != nil || slices.Contains([]string{"", BaseTemplate, InterpreterTemplate}, r.Template) {
		return r, func() {}
	}
	if r.recipe, release = f.Templates.Hold(key.Tenant, r.Template); r.recipe == nil {
		return r, release
	}
	env := template.Variables(r.recipe.Env)
	maps.Copy(env, r.Env)
	r.Env, r.User, r.Dir = env, cmp.Or(r.User, r.recipe.User), r.recipe.Dir
	r.Limits.CPUs, r.Limits.Memory = cmp.Or(r.Limits.CPUs, r.recipe.CPUs), cmp.Or(r.Limits.Memory, r.recipe.Memory)
	return r, release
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
		return (&image.Image{Name: r.recipe.Image, Digest: r.recipe.Digest}).Reference(), r.recipe.Disk, nil
	} else if err := (&build.State{Image: r.recipe.Image, Digest: r.recipe.Digest}).CheckImage(f.Home); err != nil {
		return "", "", errcode.Invalid.Errorf("the template can't be used: %v", err)
	}
	return r.recipe.Image, r.recipe.Disk, nil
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
		return errcode.Forbidden.Errorf("this server's templates can't start from the image %.200s: start from the base image, or from a template", name)
	}
	return nil
}

// Dir returns where commands start, if the sandbox's template says so.
func (b *Instance) Dir() string { return b.request.Dir }
