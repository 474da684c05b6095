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
	"time"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server"
	"github.com/berm-sandbox/berm/internal/tenant"
	"github.com/berm-sandbox/berm/internal/testenv"
)

func TestVolumes(t *testing.T) {
	if !testenv.Sealed(t) {
		return
	}
	var all sync.WaitGroup
	defer all.Wait()
	for name, run := range map[string]func(*testing.T){
		"every route wants a good key or token":  volumesAreGuarded,
		"a failed save loses nothing":            failedSavesLoseNothing,
		"what a sandbox leaves is tamed":         volumesAreTamed,
		"work outlives each way that a box ends": volumesOutlive,
		"a sandbox in use is saved now and then": volumesAreSavedInUse,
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

func failedSavesLoseNothing(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.Volumes.Bytes = policy.MiB })
	key := r.key("", tenant.Agent)
	v := r.volume(key)
	v.call("PUT file?path=big", strings.Repeat("x", 1<<20)).is(http.StatusInsufficientStorage, "--volume-size")
	for script, status := range map[string]int{
		"head -c 2M /dev/zero >big":                        http.StatusInsufficientStorage,
		"mkdir -p $(printf 'd/%.0s' $(seq 130))":           http.StatusConflict,
		"cd ..; mv work moved; ln -s moved work; cd moved": http.StatusConflict,
		"cd ..; mv work moved":                             http.StatusConflict,
	} {
		b := r.create(key, "{"+strings.Replace(mountWork, "/mnt", "/home/user", 1)+"}")
		b.prints("cd work && echo changed >kept && "+script+" && echo done", "done")
		v.call("GET file?path=kept", "").is(status, "was not saved")
		r.call(key, "DELETE /sandboxes/"+b.ID, "").is(http.StatusNoContent)
		v.call("GET file?path=kept", "").is(http.StatusOK, "stored")
		r.call(key, "GET /berm/v1/audit/"+b.ID, "").is(http.StatusOK, "the volume work was not saved")
		if !strings.Contains(r.logged(), `keeps what it had","volume":"`+v.ID+`","sandbox":"`+b.ID) {
			t.Errorf("the log doesn't tell of %s", script)
		}
	}
}

func volumesAreTamed(t *testing.T) {
	r := start(t, "")
	key := r.key("", tenant.Agent)
	v := r.volume(key)
	testenv.Write(t, r.Home+"/private", "the host's")
	b := r.create(key, "{"+mountWork+"}")
	b.prints("cd /mnt/work; ln -s "+r.Home+"/private out; ln -s ../../../private up; ln -s kept in; rm kept; mkfifo kept; echo x >suid; chmod 4777 suid; echo shut >shut; chmod 0 shut; echo done", "done")
	r.call(key, "DELETE /sandboxes/"+b.ID, "").is(http.StatusNoContent)
	r.call(key, "GET /berm/v1/audit/"+b.ID, "").is(http.StatusOK, "could lead outside", "it is a FIFO", "/mnt/work/suid")
	v.call("GET file?path=out", "").is(http.StatusNotFound)
	v.call("GET file?path=up", "").is(http.StatusNotFound)
	v.call("GET file?path=in", "").is(http.StatusOK, "stored")
	r.create(key, "{"+mountWork+"}").prints("cd /mnt/work; echo $(stat -c '%n %a %U' . suid) $(cat shut)", ". 755 user suid 755 user shut")
}

func volumesOutlive(t *testing.T) {
	r := start(t, "")
	key := r.key("", tenant.Agent)
	v := r.volume(key)
	ends := func(b *box) {
		testenv.Eventually(t, "the end", func() bool { return v.call("PUT file?path=free", "").StatusCode == http.StatusCreated })
		r.call(key, "GET /sandboxes/"+b.ID, "").is(http.StatusNotFound)
	}
	b := r.create(key, "{"+mountWork+"}")
	b.prints("echo timeout >>/mnt/work/kept; echo done", "done")
	r.call(key, "POST /sandboxes/"+b.ID+"/timeout", `{"timeout": 0}`).is(http.StatusNoContent)
	ends(b)
	r.create(key, "{"+mountWork+"}").prints("echo stop >>/mnt/work/kept; echo done", "done")
	r.Stop(t.Context())

	old := r
	r = start(t, "", func(c *server.Config) {
		r.check(c.DB.Close())
		var err error
		c.Home, c.Policy.Limits.Lifetime = old.Home, policy.Duration(3*time.Second)
		c.DB, err = tenant.Open(c.Home)
		r.check(err)
	})
	v.r = r
	b = r.create(key, "{"+mountWork+"}")
	b.prints("echo lifetime >>/mnt/work/kept; echo done", "done")
	ends(b)
	v.call("GET file?path=kept", "").is(http.StatusOK, "storedtimeout\nstop\nlifetime\n")
}

func volumesAreSavedInUse(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.Volumes.SaveEvery = policy.Duration(50 * time.Millisecond) })
	key := r.key("", tenant.Agent)
	v := r.volume(key)
	b := r.create(key, "{"+mountWork+"}")
	b.prints("cd /mnt/work; echo new >new; touch -d 2020-01-01 new kept; echo done", "done")
	testenv.Eventually(t, "a save", func() bool {
		found, _ := filepath.Glob(r.Home + "/volumes/" + v.ID + "/[0-9]*/new")
		return len(found) > 0
	})
	copies := func() int {
		v.call("GET file?path=new", "").is(http.StatusOK, "new")
		return strings.Count(r.call(key, "GET /berm/v1/audit/"+b.ID, "").text, `"to":"volume work"`)
	}
	if first, second := copies(), copies(); first == 0 || second != first {
		t.Errorf("with no change, the copies went from %d to %d", first, second)
	}
	b.prints("echo NEW >/mnt/work/new; echo done", "done")
	v.call("GET file?path=new", "").is(http.StatusOK, "NEW")
}

func badMountsAreRefused(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.Policy.Limits.Disk = 4 * policy.MiB })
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
