// Package upgrade opens, with this build, the state folders that released builds left.
//
// Each archive in testdata is named for a release's commit. testdata/make-fixture.sh made it with that
// commit's programs, and says what it holds. An archive is never made again: add one for each release.
package upgrade

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/host/verify/mock"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A fixture is an unpacked archive. Its exported fields are what the released server gave its clients.
type fixture struct {
	First, Agent, Operator, Revoked, Interrupted string
	Volume, Held                                 struct{ VolumeID, Token string }
	Paused                                       struct{ SandboxID, EnvdAccessToken string }

	t      *testing.T
	dir    string
	server *testenv.Server
}

func TestReleasedStateOpens(t *testing.T) {
	testenv.Parallel(t)
	testenv.Need(t, "curl", "tar")
	if !testenv.Sealed(t) {
		return
	}
	world, err := mock.New(t.TempDir())
	testenv.Check(t, err)
	defer world.Close()
	_, err = world.Listen(80, false)
	testenv.Check(t, err)
	archives, _ := filepath.Glob("testdata/*.tar.gz") // the pattern is good
	if len(archives) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			f := unpack(t, archive)
			f.checkRecords("6 records: 5 sealed, 1 interrupted")
			f.serve()
			f.checkTenantsAndKeys()
			f.checkVolume()
			f.checkSnapshotAndTemplate()
			f.checkPausedSandbox()
			f.checkImage()
			f.checkRecords("OK")
		})
	}
}

func unpack(t *testing.T, archive string) *fixture {
	f := &fixture{t: t, dir: t.TempDir()}
	testenv.Check(t, exec.CommandContext(t.Context(), "tar", "-xzf", archive, "-C", f.dir).Run())
	testenv.Check(t, json.Unmarshal([]byte(testenv.Read(t, f.dir+"/clients.json")), f))
	// A day's budget forgets what was spent a day ago, so that spending is dated now. A task's has a date that never passes.
	budgets, _ := filepath.Glob(f.dir + "/state/budgets/*.json") // the pattern is good
	for _, name := range budgets {
		testenv.Write(t, name, regexp.MustCompile(`"minute":\d{8},`).ReplaceAllString(testenv.Read(t, name), fmt.Sprintf(`"minute":%d,`, time.Now().Unix()/60)))
	}
	return f
}

// serve ends the last server as a crash would, and starts another, which is used with the tenant's old key.
func (f *fixture) serve(flags ...string) {
	if f.server != nil {
		testenv.Check(f.t, f.server.Process.Kill())
		_ = f.server.Wait()
	}
	f.server = testenv.Serve(f.t, f.dir+"/state", append(flags, "-p", "testdata/ceiling.yaml", "--tier", "container", "--accept-risk", "a test", "--pool", "0", "--log-level", "warn")...)
	f.equal("berm env's key", f.server.Key, f.First)
	f.server.Key = f.Agent
}

// berm runs a command that must succeed, and returns its output.
func (f *fixture) berm(args ...string) string {
	f.t.Helper()
	cmd := exec.CommandContext(f.t.Context(), testenv.Bin()+"/berm", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = f.dir, append(os.Environ(), "BERM_HOME="+f.dir+"/state"), f.t.Output()
	if f.server != nil {
		cmd.Env = append(cmd.Env, "BERM_SERVER="+f.server.URL, "BERM_API_KEY="+f.Agent)
	}
	out, err := cmd.Output()
	if err != nil {
		f.t.Fatalf("berm %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func (f *fixture) call(route, body string, headers ...string) string {
	f.t.Helper()
	reply, err := f.server.Call(f.t.Context(), route, body, headers...)
	testenv.Check(f.t, err)
	return reply
}

func (f *fixture) equal(what, got, want string) {
	f.t.Helper()
	if got != want {
		f.t.Errorf("%s is %q, want %q", what, got, want)
	}
}

func (f *fixture) contains(text string, wanted ...string) {
	f.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			f.t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func (f *fixture) prints(id, script, want string) {
	f.t.Helper()
	f.equal("the output of "+script, f.berm("exec", id, "--", "sh", "-ec", script), want)
}

func (f *fixture) create(args ...string) string {
	return strings.TrimSpace(f.berm(append([]string{"create"}, args...)...))
}
