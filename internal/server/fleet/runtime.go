package fleet

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/snapshot"
)

// A hostRuntime is the fleet's runtime: real sandboxes, and folders in the state folder.
type hostRuntime struct{ *Fleet }

func (h hostRuntime) restore(ctx context.Context, e *Entry, name string, cold bool) (machine, error) {
	d := e.Describe()
	o, err := h.open(h.path(pausedDir, d.Tenant, name))
	if err != nil {
		return nil, err
	}
	defer o.Close()
	if o.Self == nil {
		return nil, errNotAPause
	}
	o.cold, o.resumes = cold, true
	b, err := h.boot(ctx, e, d.Request.inherit(o))
	if err != nil {
		return nil, err
	}
	b.watchLife()
	return b, nil
}

var errNotAPause = snapshot.Refuse("it is not of a paused sandbox")

// tenantFolders lists those that have one kind of snapshot.
func (f *Fleet) tenantFolders(kind string) (names []string, _ error) {
	entries, err := os.ReadDir(filepath.Join(f.Home, kind))
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			names = append(names, entry.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return names, err
}

func (h hostRuntime) listPauses() (all []pauseFolder, _ error) {
	tenants, err := h.tenantFolders(pausedDir)
	for _, tenant := range tenants {
		names, listErr := snapshot.List(h.path(pausedDir, tenant))
		err = errors.Join(err, listErr)
		for _, name := range names {
			all = append(all, parsePauseFolder(tenant, name))
		}
	}
	return all, err
}

func (h hostRuntime) readPause(tenant, name string) (Description, error) {
	o, err := h.open(h.path(pausedDir, tenant, name))
	if err == nil && o.Self == nil {
		err = errNotAPause
	}
	if err != nil {
		return Description{Ports: Ports{Public: new(false)}}, err
	}
	s := o.Self
	d := Description{State: Saved, Key: s.Key, Record: o.Parent, Request: o.Request, Grants: s.Grants, Began: s.Began, Ends: s.Ends,
		Tier: o.Tier, Image: o.Image, PolicyImage: o.Image, Limits: o.Limits, Ports: h.ports(o.Request)}
	if s.Stopped {
		d.State = Stopped
	}
	return d, nil
}

func (h hostRuntime) removePause(tenant, name string) error {
	if err := snapshot.Remove(h.path(pausedDir, tenant, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// PausedRecords lists the records that the paused sandboxes of a state folder need: the first of each, and the one that was paused.
func PausedRecords(home string) (ids []string, _ error) {
	h := hostRuntime{&Fleet{Config: Config{Options: sandbox.Options{Home: home}}}}
	folders, err := h.listPauses()
	for _, folder := range folders {
		ids = append(ids, folder.id)
		if saved, err := sandbox.OpenSnapshot(h.path(pausedDir, folder.tenant, folder.name())); err == nil { // else it can't be resumed
			ids = append(ids, saved.Parent)
			saved.Close()
		}
	}
	return ids, err
}
