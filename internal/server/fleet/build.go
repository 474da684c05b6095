package fleet

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server/template"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

var templateName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,63}$`)

// NewBuild is [template.Store.NewBuild], for a name that is free and limits that are within the ceiling.
func (f *Fleet) NewBuild(key tenant.Key, name string, limits policy.Limits) (*template.Build, error) {
	name = strings.ToLower(name)
	if !templateName.MatchString(name) || name == BaseTemplate || name == InterpreterTemplate {
		return nil, errcode.Invalid.Errorf("a template's name has up to 64 letters, digits, dots, dashes and underscores, and is neither %s nor %s; %.100q won't do",
			BaseTemplate, InterpreterTemplate, name)
	}
	if dir, _ := f.findSnapshot(key.Tenant, name); dir != "" || strings.HasPrefix(name, snapshotPrefix) {
		return nil, errcode.Conflict.Errorf("a snapshot has the name %s, or could have: choose another, or delete the snapshot", name)
	}
	if _, _, _, err := f.narrow(key, &Request{Limits: limits}); err != nil {
		return nil, err
	}
	return f.Templates.NewBuild(key, name, limits)
}

// StartBuild is [template.Store.StartBuild], with the fleet's sandboxes.
func (f *Fleet) StartBuild(key tenant.Key, b *template.Build, d template.Definition) (run func(context.Context), err error) {
	return f.Templates.StartBuild(b, d, template.Host{
		Base:    func() (*build.State, func(), error) { return f.startingPoint(key, d) },
		MaxDisk: func() (int64, error) { return f.MaxDisk(key) },
		// Each step's sandbox is one of the tenant's like any other, under its ceiling and quota.
		Start: func(ctx context.Context, s *build.State, user string, env map[string]string) (template.Machine, error) {
			box, err := f.create(ctx, key, Request{Template: b.TemplateID, Limits: b.Limits, User: user, Env: env, Ports: Ports{Public: new(false)},
				Metadata: map[string]string{"berm.build": b.ID}, Fleeting: true, recipe: &template.Recipe{Image: s.Image, Digest: s.Digest, Disk: s.Disk}})
			if err != nil {
				return template.Machine{}, err
			}
			return template.Machine{Sandbox: box.Sandbox, Env: box.Env, Stop: func() error {
				box.Kill("its step of a build was over")
				return box.Close()
			}}, nil
		},
	})
}

// MaxDisk returns the largest disk that the key's sandboxes may have.
func (f *Fleet) MaxDisk(key tenant.Key) (int64, error) {
	o, _, _, err := f.narrow(key, &Request{})
	if err != nil {
		return 0, err
	}
	return int64(o.Policy.Limits.Disk), nil
}

// startingPoint returns the state before a build's first step. release must be called.
func (f *Fleet) startingPoint(key tenant.Key, d template.Definition) (_ *build.State, release func(), err error) {
	const e2bBase = "e2bdev/base"
	r, asked := Request{Template: cmp.Or(d.FromTemplate, BaseTemplate)}, ""
	if name, _, _ := strings.Cut(d.FromImage, ":"); d.FromImage != "" && name != e2bBase {
		if d.FromTemplate != "" {
			return nil, nil, errcode.Invalid.Errorf("a template starts from an image or from a template, and not from both")
		}
		if name, err = image.Canonical(d.FromImage); err != nil {
			return nil, nil, errcode.Invalid.Errorf("%v", err)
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
		return nil, nil, errcode.Invalid.Errorf("%v", errhint.With(fmt.Errorf("the server has no usable image %.200s, and pulls none for a request", name),
			"Its operator can store it: berm image pull "+name))
	}
	s := build.From(im, image.User, image.Home)
	if from := r.recipe; from != nil {
		s.Resume(from.Disk)
		s.Env, s.User, s.Dir = from.Env, from.User, from.Dir
	}
	return s, func() { im.Close(); drop() }, nil
}
