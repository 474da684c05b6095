package server_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/server"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/server/volume"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A mounting is a server with one volume, on one tier, where volumes are live or are copies.
type mounting struct {
	*rig
	vol    *vol
	tier   plan.Tier
	copied bool
	agent  string
}

var mountCases = map[string]func(*mounting){
	"a command's changes are stored when it returns": changesAreStored,
	"the quota loses nothing":                        quotaLosesNothing,
	"a kill keeps what is being renamed":             renamesSurviveAKill,
	"links are kept, and never followed":             linksAreKept,
	"the host gets no owner or special mode":         accessIsTamed,
	"a virtualenv runs in the next sandbox":          virtualenvRuns,
	"a resume goes on with its volume":               resumesKeepVolumes,
	"a clone has the files, and not the volume":      clonesHaveACopy,
	"work outlives each way that a sandbox ends":     volumesOutlive,
	"random changes give what they do on a disk":     randomChangesAgree,
	"a deleted file stays open, through a pause too": deletedFilesStayOpen,
	"a pooled sandbox gets its volume":               pooledGetVolumes,
	"a background process's changes are stored":      backgroundChangesAreStored,
}

// TestMountedVolumes needs no network: its sandboxes are offline, and its servers on loopback.
func TestMountedVolumes(t *testing.T) { runMountCases(t, plan.Container) }

func TestMountedVolumesOnGVisor_ci(t *testing.T) { runMountCases(t, plan.GVisor) }

func runMountCases(t *testing.T, tier plan.Tier) {
	t.Parallel()
	if unix.Access("/dev/fuse", unix.R_OK|unix.W_OK) != nil {
		t.Skip("this account can't open /dev/fuse")
	}
	for kind, copied := range map[string]bool{"live": false, "copy": true} {
		for name, run := range mountCases {
			t.Run(fmt.Sprint(kind, "/", name), func(t *testing.T) {
				t.Parallel()
				m := &mounting{tier: tier, copied: copied}
				m.rig = start(t, "", m.configure)
				m.agent = m.key("", tenant.Agent)
				m.vol = m.volume(m.agent)
				run(m)
			})
		}
	}
}

// Most hosts let any account open /dev/fuse. Here the rerun's own mount namespace does.
func TestMountedVolumesUnprivileged_ci(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		runtime.LockOSThread() // for good, as the thread is then in that namespace
		dir := t.TempDir()
		testenv.Check(t, errors.Join(unix.Unshare(unix.CLONE_NEWNS), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")))
		testenv.Check(t, unix.Mount("devices", dir, "tmpfs", 0, "size=4k"))
		testenv.Check(t, errors.Join(unix.Mknod(dir+"/fuse", unix.S_IFCHR, int(unix.Mkdev(10, 229))), os.Chmod(dir+"/fuse", 0o666),
			unix.Mount(dir+"/fuse", "/dev/fuse", "", unix.MS_BIND, ""), unix.Unmount(dir, unix.MNT_DETACH)))
	}
	testenv.RerunUnprivileged(t, "^TestMountedVolumes(OnGVisor_ci)?$/./(command|quota|owner|resume)")
}

func (m *mounting) configure(c *server.Config) {
	c.Tier, c.Volumes.Copy, c.Volumes.Bytes, c.Volumes.Files = m.tier, m.copied, 4*policy.MiB, 500
}

func (m *mounting) restart(edits ...func(*server.Config)) {
	m.rig = m.rig.restart(append([]func(*server.Config){m.configure}, edits...)...)
	m.vol.r = m.rig
}

func (m *mounting) mount() *box { m.Helper(); return m.create(m.agent, "{"+mountWork+"}") }

func (m *mounting) do(b *box, verb, body string) reply {
	m.Helper()
	return m.call(m.agent, "POST /sandboxes/"+b.ID+"/"+verb, body)
}

func (m *mounting) kill(b *box) {
	m.Helper()
	m.call(m.agent, "DELETE /sandboxes/"+b.ID, "").is(http.StatusNoContent)
}

// onHost returns the path of what the volume's folder has, which is found without asking the server.
func (m *mounting) onHost(name string) string {
	m.Helper()
	found, _ := filepath.Glob(m.Home + "/volumes/" + m.vol.ID + "/[0-9]*")
	if len(found) != 1 {
		m.Fatalf("the volume has the generations %q", found)
	}
	return filepath.Join(found[0], name)
}

func (m *mounting) stat(name string) *unix.Stat_t {
	stat := new(unix.Stat_t)
	m.check(unix.Lstat(m.onHost(name), stat))
	return stat
}

func (m *mounting) hostHas(name, want string) {
	m.Helper()
	if got, err := os.ReadFile(m.onHost(name)); string(got) != want {
		m.Errorf("on the host, %s holds %.100q (%v), want %q", name, got, err, want)
	}
}

func changesAreStored(m *mounting) {
	testenv.Need(m.T, "python3")
	b := m.mount()
	b.prints("grep -q ' /mnt/work ' /proc/mounts && echo mounted || echo copied", map[bool]string{false: "mounted", true: "copied"}[m.copied])
	m.call(m.agent, "GET /berm/v1/sandboxes/"+b.ID+"/plan", "").is(http.StatusOK, "the volume work:/mnt/work")
	b.prints("cd /mnt/work; cat kept; mkdir d; printf one >d/f; printf two >g; touch -r d/f g", "stored")
	m.hostHas("d/f", "one")
	b.prints("cd /mnt/work; sleep 0.1; echo settled", "settled")
	// Neither a size nor a time tells these apart.
	b.prints("cd /mnt/work; mv g d/f; mv d e; rm kept", "")
	m.hostHas("e/f", "two")
	m.hostHas("kept", "")
	b.at("49983", "POST /files?path=/mnt/work/up", "loaded", "X-Access-Token", b.Access, "Content-Type", "application/octet-stream").is(http.StatusOK)
	m.hostHas("up", "loaded")
	b.prints("mkdir tree; printf moved >tree/f; ln -s /etc tree/link", "")
	for _, move := range [][2]string{{"tree", "/mnt/work/in/tree"}, {"/mnt/work/in", "back"}, {"back", "/mnt/work/again"}} {
		b.at("49983", "POST /filesystem.Filesystem/Move", fmt.Sprintf(`{"source": %q, "destination": %q}`, move[0], move[1]), "X-Access-Token", b.Access).is(http.StatusOK)
	}
	m.hostHas("again/tree/f", "moved")
	b.prints("echo $(ls -A . /mnt/work) $(readlink /mnt/work/again/tree/link)", ".: /mnt/work: again e up /etc")

	// A process that goes on, as an interpreter does, and writes with no system call.
	b.begin(`exec python3 -c '
import mmap, os, time
f = open("/mnt/work/up", "r+b"); m = mmap.mmap(f.fileno(), 0)
for word in (b"mapped", b"MAPPED"):
    m[:] = word; open("/tmp/" + word.decode(), "w")
    while not os.path.exists("/tmp/go" + word.decode()): time.sleep(0.01)'`)
	for _, word := range []string{"mapped", "MAPPED"} {
		b.prints("until [ -e /tmp/"+word+" ]; do sleep 0.05; done; sleep 0.1", "")
		m.hostHas("up", word)
		b.prints("touch /tmp/go"+word, "")
	}
	b.prints("ln /mnt/work/up /mnt/work/twin", "")
	b.prints("sleep 0.1", "")
	b.prints(`python3 -c 'import mmap; f = open("/mnt/work/up", "r+b"); m = mmap.mmap(f.fileno(), 0); m[:] = m[:].title()'`, "")
	m.hostHas("up", "Mapped")
	m.hostHas("twin", "Mapped")
	m.call(m.agent, "GET /berm/v1/audit/"+b.ID, "").is(http.StatusOK, `"to":"volume work"`, "/mnt/work/d/f")
}

func quotaLosesNothing(m *mounting) {
	b := m.mount()
	b.prints("cd /mnt/work; head -c 3M /dev/zero >fits && echo fits", "fits")
	const over = "cd /mnt/work; echo mine >mine; head -c 2M /dev/zero >big"
	if m.copied {
		p := b.start(over)
		_, err := p.Wait()
		testenv.Refused(m.T, err, "over its quota of 4 MiB")
		m.vol.call("PUT file?path=more", "x").is(http.StatusConflict)
	} else {
		b.prints(over, "No space left")
		b.prints("cd /mnt/work; rm big; truncate -s 1G sparse && dd if=/dev/zero of=sparse count=1 conv=notrunc; rm sparse", "No space left")
		// A deleted file counts until it is closed, and a second name adds no bytes.
		b.prints("cd /mnt/work; ln fits also && exec 3<fits && rm fits also && head -c 2M /dev/zero >big", "No space left")
		b.prints("cd /mnt/work; mkdir many; for i in $(seq 600); do true >many/$i || break; done; ls many | wc -l; rm -r many", "No space left")
		testenv.Eventually(m.T, "the room", func() bool {
			result, _ := b.begin("head -c 2M /dev/zero >/mnt/work/big")()
			return result.ExitCode == 0
		})
	}
	m.kill(b)
	m.hostHas("mine", "mine\n")
	m.hostHas("big", strings.Repeat("\x00", 2<<20))
	status := map[bool]int{false: http.StatusCreated, true: http.StatusInsufficientStorage}[m.copied]
	m.vol.call("PUT file?path=more", strings.Repeat("x", 1<<20)).is(status)
	m.vol.call("PUT file?path=most", strings.Repeat("x", 1<<20)).is(http.StatusInsufficientStorage, "--volume-size")
}

func renamesSurviveAKill(m *mounting) {
	testenv.Need(m.T, "python3")
	b := m.mount()
	b.prints("cd /mnt/work; rm kept; mkdir a z; for i in $(seq 200); do echo $i >a/$i; done", "")
	b.begin(`exec python3 -c '
import os
while True:
    for old, new in ("az", "za"):
        for i in range(1, 201): os.rename(f"/mnt/work/{old}/{i}", f"/mnt/work/{new}/{i}")
    open("/tmp/busy", "w")'`)
	b.prints("until [ -e /tmp/busy ]; do sleep 0.05; done", "")
	m.kill(b)
	if names, _ := filepath.Glob(m.onHost("?/*")); len(names) != 200 {
		m.Errorf("%d of 200 files are kept", len(names))
	}
}

func linksAreKept(m *mounting) {
	private := m.Home + "/private"
	testenv.Write(m.T, private+"/file", "the host's")
	b := m.mount()
	b.prints("sleep 0.2; echo >/mnt/work/x; echo ok", "ok") // after this save, only its count of links shows that kept has changed
	b.prints("cd /mnt/work; ln -s "+private+" out; ln -s ../../../private up; ln -s kept in; ln -s nowhere dangling; ln kept twin; touch -h out; echo x >out/new; echo done", "done")
	m.kill(b)
	m.vol.call("GET file?path=in", "").is(http.StatusOK, "stored")
	for _, name := range []string{"out", "up"} {
		m.vol.call("GET path?path="+name, "").is(http.StatusOK, `"symlink"`)
		m.vol.call("GET file?path="+name+"/file", "").is(http.StatusNotFound, "out of the volume")
		m.vol.call("GET dir?path="+name+"/.", "").is(http.StatusBadRequest, "not a folder")
		m.vol.call("PUT file?path="+name+"/new", "").is(http.StatusBadRequest, "a link")
	}
	m.mount().prints("cd /mnt/work; echo more >>twin; readlink out up dangling; stat -c %h kept; cat in", private+"\n../../../private\nnowhere\n2\nstoredmore")
	if entries, _ := os.ReadDir(private); len(entries) != 1 {
		m.Errorf("the host's folder has %v", entries)
	}
}

func accessIsTamed(m *mounting) {
	b := m.mount()
	const modes = "cd /mnt/work; echo $(stat -c '%n %a %U' suid shut)"
	b.prints("cd /mnt/work; echo x >suid; chmod 4777 suid; echo shut >shut; chmod 0 shut; mkfifo pipe; "+modes, "suid 4777 user shut 0 user")
	b.prints("cat /mnt/work/shut", "Permission denied")
	m.vol.call("GET file?path=shut", "").is(http.StatusOK, "shut")
	if os.Geteuid() == 0 || m.tier == plan.GVisor { // else the sandbox has no root
		b.user = "root"
		b.prints("cd /mnt/work; echo r >roots; stat -c %U roots", "root")
	}
	m.kill(b)
	for name, want := range map[string]uint32{"suid": 0o755, "shut": 0o600} {
		if stat := m.stat(name); stat.Mode&0o7777 != want || int(stat.Uid) != os.Geteuid() {
			m.Errorf("on the host, %s has the mode %o and the owner %d", name, stat.Mode, stat.Uid)
		}
	}
	m.mount().prints(modes+" $(cat shut) $(stat -c %U . * | sort -u)", "suid 755 user shut 600 user shut user")
}

func virtualenvRuns(m *mounting) {
	testenv.Need(m.T, "python3")
	b := m.mount()
	b.prints("cd /mnt/work; python3 -m venv --without-pip env && cp /bin/echo env/bin/say && echo made", "made")
	m.kill(b)
	m.mount().prints("/mnt/work/env/bin/say $(/mnt/work/env/bin/python -c 'import sys; print(sys.prefix)')", "/mnt/work/env")
}

// holdOpen leaves a process in a folder of the volume, which adds each line that it is told to a file that it keeps open.
const holdOpen = `mkfifo /tmp/tell /tmp/told; mkdir /mnt/work/sub; cd /mnt/work/sub
(exec 3>>../log 4<../kept; while read -r line </tmp/tell; do echo "$line" >&3; echo "ok $line" >/tmp/told; done) >/dev/null 2>&1 &`

func tell(word string) string { return "echo " + word + " >/tmp/tell; cat /tmp/told; " }

func resumesKeepVolumes(m *mounting) {
	b := m.mount()
	b.prints(holdOpen, "")
	b.prints(tell("first")+"chmod 444 /mnt/work/kept", "ok first")
	m.do(b, "pause", "").is(http.StatusNoContent)
	m.restart()
	b.reopen(m.rig, m.agent)
	m.do(b, "connect", "").is(http.StatusCreated)
	b.prints("stat -c %a /mnt/work/kept", "444")

	m.do(b, "pause", "").is(http.StatusNoContent)
	m.restart()
	b.reopen(m.rig, m.agent)
	for _, name := range []string{"kept", "sub"} { // which the process has open
		m.vol.call("DELETE path?path="+name, "").is(http.StatusNoContent)
	}
	m.vol.call("PUT file?path=new", "from the API").is(http.StatusCreated)
	other := m.mount()
	m.do(b, "connect", "").is(http.StatusConflict, other.ID)
	m.kill(other)
	m.do(b, "connect", "").is(http.StatusCreated)
	b.prints("cd /mnt/work; echo $(ls) $(cat new)", "log new from the API")
	if m.tier == plan.GVisor {
		b.prints(tell("second"), "ok second")
		m.hostHas("log", "first\nsecond\n")
		m.restart() // what was removed is still open
		b.reopen(m.rig, m.agent)
		b.prints(tell("third")+"ls /mnt/work", "ok third\nlog\nnew\n")
	}
}

func deletedFilesStayOpen(m *mounting) {
	testenv.Need(m.T, "python3")
	b := m.mount()
	b.begin(`exec python3 -c '
import os, shutil, subprocess, time
os.chdir("/mnt/work"); os.mkdir("gone"); shutil.copy("/bin/sleep", "program")
files = [open(name, "w+") for name in ["gone/log", "replaced", "twin"] + [f"many-{i}" for i in range(100)]]
for f in files: f.write(f.name); f.flush()
program = subprocess.Popen(["./program", "600"])
os.link("twin", "other"); os.remove("twin"); files[2].write("-"); files[2].flush(); os.remove("program"); shutil.rmtree("gone")
open("draft", "w").write("new"); os.rename("draft", "replaced")
for f in files[3:50]: os.remove(f.name)
open("/tmp/ready", "w")
while not os.path.exists("/tmp/go"): time.sleep(0.05)
for f in files: f.write("+"); f.seek(0)
open("/tmp/said", "w").write(str([f.name for f in files if f.read().replace("twin-", "twin") != f.name + "+"]) + str(program.poll()))'`)
	b.prints("timeout 50 sh -c 'until [ -e /tmp/ready ]; do sleep 0.05; done'", "")
	if m.tier == plan.GVisor && !m.copied {
		m.restart()
		b.reopen(m.rig, m.agent)
	}
	b.prints("touch /tmp/go; timeout 50 sh -c 'until [ -s /tmp/said ]; do sleep 0.05; done'; cat /tmp/said /mnt/work/replaced /mnt/work/other", "[]Nonenewtwin-")
}

func clonesHaveACopy(m *mounting) {
	b, memory := m.mount(), m.tier == plan.GVisor
	b.prints(holdOpen, "")
	b.prints(tell("parent"), "ok parent")
	m.do(b, "snapshots", fmt.Sprintf(`{"name": "mine", "memory": %v}`, memory)).is(http.StatusCreated)
	m.kill(b)

	clone := m.create(m.agent, `{"templateID": "mine"}`)
	if memory {
		clone.prints(tell("clone")+"cat /mnt/work/log", "parent\nclone")
	}
	clone.prints("echo clone >>/mnt/work/kept", "")
	m.hostHas("kept", "stored")
	m.hostHas("log", "parent\n")
	m.do(clone, "pause", "").is(http.StatusNoContent)
	m.restart()
	clone.reopen(m.rig, m.agent)
	m.do(clone, "connect", "").is(http.StatusCreated)
	clone.prints("cat /mnt/work/kept", "storedclone")
	m.kill(clone)

	// One that asks for the volume gets it: in its place, or in another.
	for i, at := range []string{"/mnt/work", "/mnt/other"} {
		clone = m.create(m.agent, `{"templateID": "mine", `+strings.Replace(mountWork, "/mnt/work", at, 1)+"}")
		clone.prints("printf + >>"+at+"/kept", "")
		m.hostHas("kept", "stored"+strings.Repeat("+", i+1))
		m.kill(clone)
	}
	if left, _ := filepath.Glob(m.Home + "/volumes/tmp-*"); len(left) > 0 {
		m.Errorf("the clones have left %q", left)
	}
}

func volumesOutlive(m *mounting) {
	// No command's end stores this, as the process writes only once its command has returned.
	write := func(b *box, word string) {
		b.begin("echo " + word + " >>/mnt/work/kept; exec sleep 60")
		testenv.Eventually(m.T, "the write", func() bool {
			return strings.Contains(b.at("49983", "GET /files?path=/mnt/work/kept", "", "X-Access-Token", b.Access).text, word)
		})
	}
	ends := func(b *box) {
		testenv.Eventually(m.T, "the end", func() bool { return m.vol.call("PUT file?path=free", "").StatusCode == http.StatusCreated })
		m.call(m.agent, "GET /sandboxes/"+b.ID, "").is(http.StatusNotFound)
	}
	b := m.mount()
	write(b, "timeout")
	m.do(b, "timeout", `{"timeout": 0}`).is(http.StatusNoContent)
	ends(b)
	write(m.mount(), "stop")
	m.restart(func(c *server.Config) { c.Policy.Limits.Lifetime = policy.Duration(5 * time.Second) })
	b = m.mount()
	write(b, "lifetime")
	ends(b)
	m.call(m.agent, "GET /berm/v1/audit/"+b.ID, "").is(http.StatusOK, "the end of its lifetime")
	m.hostHas("kept", "storedtimeout\nstop\nlifetime\n")
}

func pooledGetVolumes(m *mounting) {
	m.restart(func(c *server.Config) { c.PoolSize = 1 })
	m.check(m.StartPool(m.Context(), ""))
	want := "stored"
	testenv.Eventually(m.T, "two sandboxes from the pool", func() bool {
		b := m.mount()
		b.prints("cd /mnt/work; echo $(ls); cat kept; printf + >>kept", "kept\n"+want)
		m.kill(b)
		want += "+"
		return m.Pool.Counts().Hits >= 2
	})
	m.hostHas("kept", want)
}

func backgroundChangesAreStored(m *mounting) {
	m.restart(func(c *server.Config) { c.Volumes.SaveEvery = policy.Duration(50 * time.Millisecond) })
	m.mount().begin("echo new >/mnt/work/new; exec sleep 60")
	testenv.Eventually(m.T, "a save", func() bool {
		found, _ := filepath.Glob(m.Home + "/volumes/" + m.vol.ID + "/[0-9]*/new")
		return len(found) > 0
	})
}

// randomChanges makes the same seeded changes in a volume and on the sandbox's disk, and says where they differ.
const randomChanges = `
import errno, os, random, sys
seed = int(sys.argv[1]); rng = random.Random(seed)
def path(): return "/".join(rng.choice("abc") for _ in range(rng.randint(1, 3)))
def write(p, at, data):
    fd = os.open(p, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644); os.pwrite(fd, data, at); os.close(fd)
def outcome(top, change):
    os.chdir(top)
    try: change()
    except OSError as e: return errno.errorcode[e.errno]
def tree(top):
    os.chdir(top); found = {}
    for folder, dirs, files in os.walk("."):
        for p in (os.path.join(folder, n) for n in dirs + files if n != "kept"):
            s = os.lstat(p)
            found[p] = os.readlink(p) if os.path.islink(p) else None if os.path.isdir(p) else (s.st_nlink, open(p, "rb").read())
    return found
os.makedirs("/tmp/peer", exist_ok=True)
for step in range(150):
    a, b, n, data = path(), path(), rng.randrange(9000), rng.randbytes(rng.randrange(1, 9000))
    change = rng.choice([lambda: write(a, n, data), lambda: write(a, n, data), lambda: os.mkdir(a), lambda: os.mkdir(a), lambda: a == b or os.rename(a, b),
        lambda: os.unlink(a), lambda: os.rmdir(a), lambda: os.truncate(a, n), lambda: os.symlink("nowhere", a),
        lambda: os.path.isfile(a) and os.link(a, b)])
    got, want = outcome("/mnt/work", change), outcome("/tmp/peer", change)
    assert bool(got) == bool(want), (seed, step, a, b, got, want)
assert tree("/mnt/work") == tree("/tmp/peer"), seed
print("agree")`

func randomChangesAgree(m *mounting) {
	testenv.Need(m.T, "python3")
	b := m.mount()
	for seed := range 4 {
		b.prints(fmt.Sprint("python3 -c '", randomChanges, "' ", seed), "agree")
	}
	b.prints("for d in /tmp/peer /mnt/work; do mkdir $d/wide; cd $d/wide; seq -f %0200g 100 | xargs touch; rm *5; done", "")
	// The host has the same, and the quota's running count is what a fresh one gives.
	sum := "find . ! -name kept -printf '%p %y %l\\n' -type f -printf '%n\\n' -exec cksum {} + | LC_ALL=C sort | cksum"
	_, want := b.begin("cd /tmp/peer; " + sum)()
	m.kill(b)
	onHost := exec.CommandContext(m.Context(), "sh", "-c", sum)
	onHost.Dir = m.onHost("")
	if got, err := onHost.Output(); string(got) != want {
		m.Errorf("the host has %s (%v), and the sandbox had %s", got, err, want)
	}
	counted := func() volumemount.Usage {
		store, err := m.VolumeStore()
		m.check(err)
		v, err := store.Named("default", "work")
		m.check(err)
		lease, err := v.Lease()
		m.check(err)
		defer lease.Release()
		used, err := lease.Usage()
		m.check(err)
		return used
	}
	running := counted()
	if m.copied { // a save writes each folder afresh, so it doesn't count them
		running.Bytes += volume.FolderBytes(m.stat("wide"))
	}
	if m.restart(); counted() != running || running.Files < 3 {
		m.Errorf("the running count is %+v, and a fresh one %+v", running, counted())
	}
}

func liveVolumesOutgrowTheDisk(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.Policy.Limits.Disk, c.Volumes.Bytes = policy.MiB, 3*policy.MiB })
	key := r.key("", tenant.Agent)
	r.volume(key)
	b := r.create(key, "{"+mountWork+"}")
	upload := func(name string) reply {
		return b.at("49983", "POST /files?path="+name, strings.Repeat("x", 2<<20), "X-Access-Token", b.Access, "Content-Type", "application/octet-stream")
	}
	upload("/mnt/work/big").is(http.StatusOK)
	upload("/mnt/work/more").is(http.StatusInsufficientStorage, "the volume at /mnt/work to 3 MiB")
	upload("big").is(http.StatusInsufficientStorage, "limited to 1 MiB")
	r.call(key, "GET /berm/v1/sandboxes/"+b.ID+"/tree?path=/mnt/work", "").is(http.StatusOK, strings.Repeat("x", 2<<20))
}

// A workload can make its copy impossible to save. That fails its command and its kill, and doesn't keep it alive.
func unsavableCopiesLoseNothing(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.Volumes.Copy = true })
	key := r.key("", tenant.Agent)
	v := r.volume(key)
	for _, script := range []string{
		"for i in $(seq 20); do mkdir next; mv deep next/$(printf 'd%.0s' $(seq 250)); mv next deep; done",
		"cd ..; mv work moved; ln -s moved work",
		"cd ..; mv work moved",
	} {
		b := r.create(key, "{"+strings.Replace(mountWork, "/mnt", "/home/user", 1)+"}")
		_, err := b.start("cd work; echo changed >kept; " + script).Wait()
		testenv.Refused(t, err, "the volume work was not saved")
		r.call(key, "POST /sandboxes/"+b.ID+"/pause", "").is(http.StatusConflict, "was not saved")
		r.call(key, "GET /sandboxes/"+b.ID, "").is(http.StatusOK, `"running"`)
		r.call(key, "DELETE /sandboxes/"+b.ID, "").is(http.StatusConflict, "has ended", "was not saved")
		v.call("GET file?path=kept", "").is(http.StatusOK, "stored")
		r.call(key, "GET /berm/v1/audit/"+b.ID, "").is(http.StatusOK, "the volume work was not saved")
	}
}
