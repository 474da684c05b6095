package e2b

import (
	"net/http"

	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/server/volume"
)

func (a *API) routeVolumes(routes map[string]http.Handler) {
	routes["POST /volumes"] = a.stored(tenant.Agent, a.createVolume)
	routes["GET /volumes"] = a.stored(middleware.Any, listVolumes)
	routes["GET /volumes/{volume}"] = a.stored(middleware.Any, volumeInfo)
	routes["DELETE /volumes/{volume}"] = a.stored(middleware.Any, a.deleteVolume)
	a.routeVolumeContent(routes)
}

// stored puts a handler behind a key, and gives it the volumes.
func (a *API) stored(role tenant.Role, h func(http.ResponseWriter, *http.Request, tenant.Key, *volume.Store) error) http.Handler {
	return a.WithKey(role, func(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
		store, err := a.VolumeStore()
		if err != nil {
			return err
		}
		return h(w, r, key, store)
	})
}

type volumeDescription struct {
	ID    string `json:"volumeID"`
	Name  string `json:"name"`
	Token string `json:"token,omitempty"`
	// Tenant is berm's own.
	Tenant string `json:"bermTenant"`
}

// replyVolume gives a token only to an agent's key.
func replyVolume(w http.ResponseWriter, status int, key tenant.Key, store *volume.Store, v *volume.Volume) error {
	d := volumeDescription{ID: v.ID, Name: v.Name, Tenant: v.Tenant}
	if key.Role == tenant.Agent {
		d.Token = store.Token(key.ID, v.ID)
	}
	return middleware.Reply(w, status, d)
}

func (a *API) createVolume(w http.ResponseWriter, r *http.Request, key tenant.Key, store *volume.Store) error {
	var body struct{ Name string }
	if err := middleware.Read(w, r, &body, middleware.MaxBody, false); err != nil {
		return err
	}
	v, err := store.Create(key.Tenant, body.Name)
	if err != nil {
		return err
	}
	a.Log.Info("volume made", "volume", v.ID, "tenant", v.Tenant, "key", key.ID)
	return replyVolume(w, http.StatusCreated, key, store, v)
}

func listVolumes(w http.ResponseWriter, _ *http.Request, key tenant.Key, store *volume.Store) error {
	list := []volumeDescription{}
	for _, v := range store.List(key.Sees) {
		list = append(list, volumeDescription{ID: v.ID, Name: v.Name, Tenant: v.Tenant})
	}
	return middleware.Reply(w, http.StatusOK, list)
}

func volumeInfo(w http.ResponseWriter, r *http.Request, key tenant.Key, store *volume.Store) error {
	v, err := store.Get(key.Sees, r.PathValue("volume"))
	if err != nil {
		return err
	}
	return replyVolume(w, http.StatusOK, key, store, v)
}

func (a *API) deleteVolume(w http.ResponseWriter, r *http.Request, key tenant.Key, store *volume.Store) error {
	v, err := store.Get(key.Sees, r.PathValue("volume"))
	if err != nil {
		return err
	}
	if err = store.Delete(v); err == nil {
		a.Log.Info("volume deleted", "volume", v.ID, "tenant", v.Tenant, "key", key.ID)
	}
	return middleware.NoContent(w, err)
}
