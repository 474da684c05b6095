package upgrade

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// checkRecords holds the records to the key and the ledger's head that were kept from before.
func (f *fixture) checkRecords(summary string) {
	f.contains(f.berm("audit", "verify", "--key", "key.pem", "--head", "head.txt"), summary, f.Interrupted+" interrupted")
	f.contains(f.berm("audit", "show", f.Interrupted), "echo before the crash")
	f.contains(f.berm("audit", "list"), "tr a-z A-Z", f.Interrupted, f.Paused.SandboxID)
	for _, kept := range []string{"went in\n", "WENT IN\n", "before the crash\n"} {
		f.equal("a record's content", f.berm("audit", "cat", fmt.Sprintf("%x", sha256.Sum256([]byte(kept)))), kept)
	}
}

func (f *fixture) checkTenantsAndKeys() {
	f.contains(f.berm("tenant", "ls"), "acme the server's 7 - $100 each day")
	const list = "GET /berm/v1/sandboxes"
	for _, key := range []string{f.Agent, f.Operator} {
		f.contains(f.call(list, "", "X-API-Key", key), f.Paused.SandboxID, `"paused":true`, `"job":"nightly"`)
		f.contains(f.call("GET /berm/v1/audit", "", "X-API-Key", key), f.Interrupted)
	}
	f.equal("another tenant's list", f.call(list, "", "X-API-Key", f.First), "[]\n")
	_, err := f.server.Call(f.t.Context(), list, "", "X-API-Key", f.Revoked)
	testenv.Refused(f.t, err, "401")
}

func (f *fixture) checkVolume() {
	f.equal("the volume's file", f.call("GET /volumecontent/"+f.Volume.VolumeID+"/file?path=bin/run", "", "X-API-Key", f.Volume.Token), "#!/bin/sh\necho ran\n")
	id := f.createWithVolume("plain")
	f.prints(id, "cd /mnt/v; ./run; readlink run; stat -c '%U %a' bin/run; echo new >>bin/run", "ran\nbin/run\nuser 755\n")
}

func (f *fixture) createWithVolume(name string) string {
	var made struct{ SandboxID string }
	reply := f.call("POST /sandboxes", fmt.Sprintf(`{"templateID": "base", "volumeMounts": [{"name": %q, "path": "/mnt/v"}]}`, name))
	testenv.Check(f.t, json.Unmarshal([]byte(reply), &made))
	return made.SandboxID
}

func (f *fixture) checkSnapshotAndTemplate() {
	f.prints(f.create("--template", "ready"), "echo $WORD; cat f; readlink link; /mnt/v/run", "saved\nfrom the snapshot\n/etc/passwd\nran\n")
	f.prints(f.create("--template", "site"), "echo $WORD; cat page", "built\nfrom the template\n")
}

// pay prints the status of a call to each path. A call costs half of its action's budget.
func pay(paths string) string {
	return `for path in ` + paths + `; do curl -s -d '' -o /dev/null -w '%{http_code} ' http://api.test/$path; done`
}

func (f *fixture) checkPausedSandbox() {
	id := f.Paused.SandboxID
	f.berm("resume", id)
	f.equal("a file, read with the old token", f.call("GET /files?path=f", "",
		"X-API-Key", "", "E2b-Sandbox-Id", id, "E2b-Sandbox-Port", "49983", "X-Access-Token", f.Paused.EnvdAccessToken), "from the pause\n")
	// The released save left this link out of the volume, so the sandbox has the only copy.
	const look, seen = "cat /mnt/v/note; readlink /mnt/v/absolute", "stored\n/usr/bin/env\n"
	f.prints(id, look, seen)
	f.prints(id, pay("task task"), "200 403 ")
	f.prints(f.create(), pay("day day"), "200 403 ")

	f.serve()
	next := f.createWithVolume("held")
	f.prints(next, look, seen)
	f.berm("kill", next)
	f.berm("resume", id)
	f.prints(id, "cat f; "+look+"; "+pay("task"), "from the pause\n"+seen+"403 ")
	f.berm("kill", id)
}

func (f *fixture) checkImage() {
	f.contains(f.berm("image", "ls"), "notes")
	f.serve("--image", "notes")
	f.berm("cp", f.create()+":/srv/note", "note")
	f.equal("the image's file", testenv.Read(f.t, f.dir+"/note"), "from the image\n")
}
