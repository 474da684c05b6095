package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"math"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/server/volume"
)

const volumeContent = "/volumecontent/"

// VolumeUpload reports whether a request's body is a volume's file, which is streamed.
func VolumeUpload(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.HasPrefix(r.URL.Path, volumeContent)
}

// A contentHandler answers a request about one path of a volume.
type contentHandler func(w http.ResponseWriter, r *http.Request, v *volume.Volume, name string) error

func (a *API) routeVolumeContent(routes map[string]http.Handler) {
	for route, h := range map[string]contentHandler{"GET dir": listVolumeDir, "POST dir": makeVolumeDir, "GET file": readVolumeFile, "PUT file": writeVolumeFile,
		"GET path": statVolumePath, "PATCH path": changeVolumePath, "DELETE path": removeVolumePath} {
		routes[strings.Replace(route, " ", " "+volumeContent+"{volume}/", 1)] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			a.Fail(w, r, a.serveVolume(w, r, h))
		})
	}
}

var errVolumeToken = middleware.Refusal{Status: http.StatusUnauthorized, Message: "the token is not this volume's: connect to the volume to get one"}

// volumeKey returns the agent's key that a request has, or that got the token that it has.
func (a *API) volumeKey(r *http.Request, store *volume.Store) (tenant.Key, error) {
	token := middleware.KeyText(r)
	if !strings.HasPrefix(token, volume.TokenPrefix) {
		return a.Key(r, tenant.Agent)
	}
	id, ok := store.TokenKeyID(token, r.PathValue("volume"))
	if !ok {
		return tenant.Key{}, errVolumeToken
	}
	key, err := a.DB.Key(id)
	if err == nil && a.Tenant != "" && key.Tenant != a.Tenant { // it dates from when the server had several
		return key, errVolumeToken
	}
	middleware.Note(r, key)
	return key, err
}

func (a *API) serveVolume(w http.ResponseWriter, r *http.Request, h contentHandler) error {
	store, err := a.VolumeStore()
	if err != nil {
		return err
	}
	key, err := a.volumeKey(r, store)
	if err != nil {
		return err
	}
	v, err := store.Get(key.Sees, r.PathValue("volume"))
	if err != nil {
		return err
	}
	name := r.URL.Query().Get("path")
	if name == "" {
		return errcode.Invalid.Errorf("the query needs a path")
	}
	if strings.HasSuffix(r.Pattern, "/file") {
		// No sandbox's end bounds this one. The SDKs give up after an hour too.
		ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
		defer cancel()
		var release func()
		r, release = a.Hold(w, r.WithContext(ctx), key.ID)
		defer release()
	}
	if strings.HasPrefix(r.Pattern, http.MethodGet) {
		err = v.Refresh()
	}
	if err == nil {
		err = h(w, r, v, name)
	}
	if err != nil {
		return cmp.Or(context.Cause(r.Context()), err)
	}
	return nil
}

type volumeEntry struct {
	Name   string      `json:"name"`
	Type   string      `json:"type"`
	Path   string      `json:"path"`
	Size   int64       `json:"size"`
	Mode   fs.FileMode `json:"mode"`
	UID    int         `json:"uid"`
	GID    int         `json:"gid"`
	ATime  time.Time   `json:"atime"`
	MTime  time.Time   `json:"mtime"`
	CTime  time.Time   `json:"ctime"`
	Target string      `json:"target,omitempty"`
}

func describeVolumeEntry(e volume.Entry) volumeEntry {
	t := e.ModTime().UTC() // the other two would be those of the last save
	kind := map[fs.FileMode]string{0: "file", fs.ModeDir: "directory", fs.ModeSymlink: "symlink"}[e.Mode().Type()]
	return volumeEntry{path.Base(e.Path), cmp.Or(kind, "unknown"), e.Path, e.Size(), e.Mode().Perm(), image.UserID, image.UserID, t, t, t, e.Target}
}

func replyVolumeEntry(w http.ResponseWriter, status int) func(volume.Entry, error) error {
	return func(e volume.Entry, err error) error {
		if err != nil {
			return err
		}
		return middleware.Reply(w, status, describeVolumeEntry(e))
	}
}

// attributes are what a request sets. An absent one is nil.
type attributes struct {
	UID, GID *int64
	Mode     *fs.FileMode
	force    *bool
}

func (at attributes) check() error {
	for _, id := range []*int64{at.UID, at.GID} {
		if id != nil && *id != image.UserID {
			return errcode.Invalid.Errorf("a volume's files belong to the sandbox's user, so uid and gid can only be %d: leave them out", image.UserID)
		}
	}
	return nil
}

func queryAttributes(r *http.Request) (at attributes, err error) {
	uid, uidErr := middleware.Number(r, "uid", image.UserID, 0, math.MaxUint32)
	gid, gidErr := middleware.Number(r, "gid", image.UserID, 0, math.MaxUint32)
	mode, err := middleware.Number(r, "mode", -1, 0, math.MaxUint16)
	if at.UID, at.GID = &uid, &gid; mode >= 0 {
		at.Mode = new(fs.FileMode(mode))
	}
	if text := r.URL.Query().Get("force"); text != "" {
		force, err := strconv.ParseBool(text)
		if at.force = &force; err != nil {
			return at, errcode.Invalid.Errorf("force must be true or false, not %.40q", text)
		}
	}
	if uidErr != nil {
		return at, uidErr
	}
	if gidErr != nil {
		return at, gidErr
	}
	if err != nil {
		return at, err
	}
	return at, at.check()
}

func listVolumeDir(w http.ResponseWriter, r *http.Request, v *volume.Volume, name string) error {
	depth, err := middleware.Number(r, "depth", 1, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	entries, err := v.List(name, int(depth))
	if err != nil {
		return err
	}
	list := make([]volumeEntry, len(entries))
	for i, e := range entries {
		list[i] = describeVolumeEntry(e)
	}
	return middleware.Reply(w, http.StatusOK, list)
}

func makeVolumeDir(w http.ResponseWriter, r *http.Request, v *volume.Volume, name string) error {
	at, err := queryAttributes(r)
	if err != nil {
		return err
	}
	return replyVolumeEntry(w, http.StatusCreated)(v.MakeDir(name, *cmp.Or(at.Mode, new(fs.FileMode(0o755))), at.force != nil && *at.force))
}

func readVolumeFile(w http.ResponseWriter, r *http.Request, v *volume.Volume, name string) error {
	f, err := v.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	http.ServeContent(w, r, "", time.Time{}, f)
	return nil
}

func writeVolumeFile(w http.ResponseWriter, r *http.Request, v *volume.Volume, name string) error {
	at, err := queryAttributes(r)
	if err != nil {
		return err
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return middleware.Refusal{Status: http.StatusUnsupportedMediaType, Message: "send a volume's file with no Content-Encoding"}
	}
	return replyVolumeEntry(w, http.StatusCreated)(v.Write(name, r.Body, at.Mode, at.force == nil || *at.force))
}

func statVolumePath(w http.ResponseWriter, _ *http.Request, v *volume.Volume, name string) error {
	return replyVolumeEntry(w, http.StatusOK)(v.Stat(name))
}

func changeVolumePath(w http.ResponseWriter, r *http.Request, v *volume.Volume, name string) error {
	var at attributes
	err := middleware.Read(w, r, &at, middleware.MaxBody, false)
	if err != nil {
		return err
	}
	if err := at.check(); err != nil {
		return err
	}
	if at.Mode == nil {
		return statVolumePath(w, r, v, name)
	}
	return replyVolumeEntry(w, http.StatusOK)(v.Chmod(name, *at.Mode))
}

func removeVolumePath(w http.ResponseWriter, _ *http.Request, v *volume.Volume, name string) error {
	return middleware.NoContent(w, v.Remove(name))
}
