package server_test

import (
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestVolumes(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	var all sync.WaitGroup
	defer all.Wait()
	for name, run := range map[string]func(*testing.T){
		"every route wants a good key or token":  volumesAreGuarded,
		"a copy that can't be saved says so":     unsavableCopiesLoseNothing,
		"a live volume can outgrow the disk":     liveVolumesOutgrowTheDisk,
		"a mount that can't work is refused":     badMountsAreRefused,
		"uploads stream, and end with their key": volumeUploadsStream,
	} {
		all.Go(func() { t.Run(name, run) })
	}
}

type vol struct {
	ID    string `json:"volumeID"`
	Token string

	r *rig
}

const mountWork = `"volumeMounts": [{"name": "work", "path": "/mnt/work"}]`

// volume makes one that is named work, and holds the file kept.
func (r *rig) volume(key string) *vol {
	r.Helper()
	v := &vol{r: r}
	r.call(key, "POST /volumes", `{"name": "work"}`).is(http.StatusCreated).into(v)
	v.call("PUT file?path=kept", "stored").is(http.StatusCreated)
	return v
}

func (v *vol) route(route string) string {
	return strings.Replace(route, " ", " /volumecontent/"+v.ID+"/", 1)
}

func (v *vol) call(route, body string) reply {
	v.r.Helper()
	return v.r.call("", v.route(route), body, "Authorization", "Bearer "+v.Token)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func volumesAreGuarded(t *testing.T) {
	r := start(t, multi)
	own, other, revoked := r.key("a", tenant.Agent), r.key("b", tenant.Agent), r.key("a", tenant.Agent)
	v, theirs, lapsed, sibling := r.volume(own), r.volume(other), &vol{r: r}, &vol{}
	r.call(own, "POST /volumes", `{"name": "sibling"}`).into(sibling)
	r.call(revoked, "GET /volumes/"+v.ID, "").into(lapsed)
	lapsed.call("GET file?path=kept", "").is(http.StatusOK, "stored")
	r.revoke(revoked)
	mac := strings.Split(v.Token, "_")[1]
	forged := strings.Replace(lapsed.Token, strings.Split(lapsed.Token, "_")[1], mac, 1)

	if got := r.call(other, "GET /volumes", "").is(http.StatusOK, theirs.ID); strings.Contains(got.text, v.ID) {
		t.Errorf("another tenant lists %s", got.text)
	}
	r.call(other, "POST /sandboxes", `{"volumeMounts": [{"name": "sibling", "path": "/data"}]}`).is(http.StatusNotFound, "no volume")
	operator := r.key("a", tenant.Operator)
	if got := r.call(operator, "GET /volumes/"+v.ID, "").is(http.StatusOK); strings.Contains(got.text, "token") {
		t.Errorf("an operator gets %s", got.text)
	}

	// Backwards, so that PUT comes first and DELETE last. The volume that is deleted is a second one.
	patterns := slices.DeleteFunc(slices.Sorted(maps.Keys(r.Routes())), func(p string) bool { return !strings.Contains(p, "{volume}") })
	if len(patterns) == 0 {
		t.Fatal("there are no routes")
	}
	for _, pattern := range slices.Backward(patterns) {
		route, good := strings.Replace(pattern, "{volume}", v.ID, 1)+"?force=true&path=kept", v.Token
		if strings.HasSuffix(pattern, "/dir") {
			route += "-dir"
		}
		if strings.HasPrefix(pattern, "DELETE /volumes") {
			route = "DELETE /volumes/" + sibling.ID
		}
		try := func(bearer string) reply { return r.call("", route, "{}", "Authorization", "Bearer "+bearer) }
		for _, bad := range []string{"", revoked, lapsed.Token, theirs.Token, sibling.Token, forged, "vol_"} {
			try(bad).is(http.StatusUnauthorized)
		}
		try(other).is(http.StatusNotFound, "no volume")
		if strings.Contains(pattern, "/volumecontent") {
			try(operator).is(http.StatusForbidden)
		} else {
			try(v.Token).is(http.StatusUnauthorized)
			try(r.key("b", tenant.Operator)).is(http.StatusNotFound)
			good = own
		}
		if got := try(good); got.StatusCode >= 300 {
			t.Errorf("%s refuses its owner: %d %s", route, got.StatusCode, got.text)
		}
	}

	kept := r.logged()
	r.check(filepath.WalkDir(r.Home, func(name string, _ fs.DirEntry, err error) error {
		text, _ := os.ReadFile(name)
		kept += string(text)
		return err
	}))
	if !strings.Contains(kept, v.ID) || strings.Contains(kept, mac) {
		t.Error("the token was kept, or the log is missing")
	}
}

func badMountsAreRefused(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.Policy.Limits.Disk, c.Volumes.Copy = 4*policy.MiB, true })
	key := r.key("", tenant.Agent)
	v := r.volume(key)
	mount := func(paths ...string) reply {
		var list []string
		for i, at := range paths {
			list = append(list, fmt.Sprintf(`{"name": %q, "path": %q}`, []string{"work", "absent"}[i], at))
		}
		return r.call(key, "POST /sandboxes", `{"volumeMounts": [`+strings.Join(list, ",")+"]}")
	}
	for _, at := range []string{"", "relative", "/", "/home", "/usr/lib", "/mnt/../etc", "/proc/1"} {
		mount(at).is(http.StatusBadRequest)
	}
	mount("/data", "/data/in").is(http.StatusBadRequest, "overlap")
	mount("/data", "/other").is(http.StatusNotFound, "absent")
	v.call("PUT file?path=big", strings.Repeat("x", 5<<20)).is(http.StatusCreated)
	mount("/data").is(http.StatusInsufficientStorage, "limits.disk")
	v.call("DELETE path?path=big", "").is(http.StatusNoContent) // so no failure saved over it, or kept it

	var b box
	mount("/home/user").is(http.StatusCreated).into(&b)
	mount("/data").is(http.StatusConflict, b.ID)
	v.call("PUT file?path=kept", "").is(http.StatusConflict, b.ID)
	r.call(key, "DELETE /volumes/"+v.ID, "").is(http.StatusConflict, b.ID)
	var list []struct{ Name string }
	if v.call("GET dir?path=/", "").into(&list); len(list) != 1 {
		t.Errorf("the home wasn't replaced: %v", list)
	}
}

func volumeUploadsStream(t *testing.T) {
	r := start(t, "")
	key, second := r.key("", tenant.Agent), r.key("", tenant.Agent)
	v := r.volume(key)
	arrived := func() (n int64) {
		names, _ := filepath.Glob(r.Home + "/volumes/" + v.ID + "/tmp-*")
		for _, name := range names {
			if info, err := os.Stat(name); err == nil {
				n += info.Size()
			}
		}
		return n
	}
	const uploads, size = 9, 15 << 20 // together over the bound on what is held in memory
	for range uploads {
		r.raw("%s HTTP/1.1\nHost: localhost\nAuthorization: Bearer %s\nContent-Length: %d\n\n%s", v.route("PUT file?path=kept"), v.Token, size+1, strings.Repeat(" ", size))
	}
	testenv.Eventually(t, "the uploads", func() bool { return arrived() == uploads*size })
	r.revoke(key)
	testenv.Eventually(t, "their end", func() bool { return arrived() == 0 })
	r.call(second, v.route("GET file?path=kept"), "").is(http.StatusOK, "stored")
}
