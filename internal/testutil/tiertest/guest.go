package tiertest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

var guestCases = []testCase{
	{"survives every signal", func(t *T) {
		t.Limits.CPUs = 2 // so that they can arrive while the guest is running
		b := t.Start()
		b.Sh(`sleep 300 & sleep 300 & kill -9 -1; wait; ` + sleepers).Prints("0\n")
		b.Python(`
import ctypes, os
libc = ctypes.CDLL(None)
for _ in range(50):
    for tid in map(int, os.listdir("/proc/1/task")):
        for sig in range(1, 65):
            # SIGURG's handler blocks every signal for a moment.
            libc.tgkill(1, tid, 23); libc.kill(tid, sig); libc.tgkill(1, tid, sig); libc.sigqueue(tid, sig, 0)`).Prints("")
		handling := []string{"env", "--list-signal-handling", "true"}
		b.Run(sandbox.Command{Args: handling, OneOutput: true}).Prints("")
		b.Sh(`trap '' USR1; "$@" 2>&1 | cut -c-4`, handling...).Prints("USR1\n")
		b.Sh(`echo ok`).Prints("ok\n")
	}},
	{"can't be debugged, though other processes can", func(t *T) {
		b := t.Start()
		b.Python(`
import ctypes, os, subprocess
def reach(pid):
    got = ["trace"] if ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) == 0 else []
    for name in "mem", "environ", "exe", "fd/0":
        try:
            os.close(os.open(f"/proc/{pid}/{name}", os.O_RDONLY | os.O_NONBLOCK)); got.append(name)
        except PermissionError: pass
    return got
print(*reach(subprocess.Popen(["sleep", "300"]).pid))
print([x for tid in os.listdir("/proc/1/task") for x in reach(int(tid))])`).Prints("trace mem environ exe fd/0\n[]\n")
		// A process may make its parent, the guest, its tracer.
		c := shell(`exec python3 -c 'import ctypes, os; ctypes.CDLL(None).ptrace(0, 0, 0, 0); os.execv("/bin/echo", ["echo", "traced"])'`)
		b.Run(c).Prints("traced\n")
	}},
	{"reaps orphans", func(t *T) {
		t.Limits.Pids = 20
		t.Start().Sh(`for i in $(seq 60); do (true &); sleep 0.01; done`).Prints("")
	}},
	{"runs nothing until it is claimed, and is claimed once", func(t *T) {
		conn, err := guestwire.Dial(t.boot())
		t.check(err)
		exec := &guestwire.Exec{ID: 1, Argv: []string{"/bin/true"}, User: image.User, Dir: "/"}
		t.refused(conn.Call(guestwire.OpExec, exec), "not been claimed")
		t.check(conn.Call(guestwire.OpClaim, t.claim()))
		t.check(conn.Call(guestwire.OpExec, exec))
		t.refused(conn.Call(guestwire.OpClaim, t.claim()), "already claimed")
	}},
	{"a command outlives its stream, and loses no output", func(t *T) {
		const lines = 700_000
		relay := newRelay(t.boot())
		conn, err := guestwire.Dial(relay.connect())
		t.check(err)
		t.check(conn.Call(guestwire.OpClaim, t.claim()))
		ch, err := conn.Open(guestwire.OpExec, &guestwire.Exec{ID: 7, Argv: []string{"/usr/bin/seq", fmt.Sprint(lines)}, User: image.User, Dir: "/"})
		t.check(err)
		var got bytes.Buffer
		swaps := 0
		for {
			kind, data, err := ch.Recv()
			if t.check(err); kind != guestwire.KindStdout {
				break
			}
			if got.Write(data); got.Len() > (swaps+1)*1_000_000 {
				swaps++
				// A new host takes over, with no EOF and with output on its way.
				conn, err = guestwire.Dial(relay.connect())
				t.check(err)
				ch, err = conn.Open(guestwire.OpAttach, &guestwire.Attach{ID: 7, Stdout: int64(got.Len())})
				t.check(err)
			}
		}
		var want strings.Builder
		for i := range lines {
			fmt.Fprintln(&want, i+1)
		}
		if got.String() != want.String() || swaps != 4 {
			t.Errorf("after %d swaps, got %d bytes of %d, or the wrong ones", swaps, got.Len(), want.Len())
		}
		t.refused(conn.Call(guestwire.OpAttach, &guestwire.Attach{ID: 7}), "not in its buffer")
		ch.Close()
		testenv.Eventually(t.T, "the command to be forgotten", func() bool {
			return strings.Contains(fmt.Sprint(conn.Call(guestwire.OpAttach, &guestwire.Attach{ID: 7})), "no command 7")
		})
	}},
}

// boot returns the stream to a guest that hasn't been spoken to.
func (t *T) boot() io.ReadWriteCloser {
	im, err := image.Lookup(t.home, t.policy.Image)
	if t.Offer().Traits.PullsImages {
		im, err = image.Remote(t.policy.Image, "")
	}
	t.check(err)
	t.Cleanup(im.Close)
	instance, err := t.tier.Boot(t.Context(), tier.Spec{Image: im, Limits: *t.Limits})
	t.check(err)
	t.Cleanup(func() { t.check(instance.Destroy()) })
	return instance.Stream()
}

func (t *T) claim() *guestwire.Claim {
	return &guestwire.Claim{Memory: int64(t.Limits.Memory), Pids: t.Limits.Pids, Time: time.Now().UnixNano()}
}

// A relay puts one host after another on a guest's stream, which stays open.
type relay struct {
	guest io.ReadWriter
	mu    sync.Mutex
	host  net.Conn
	sent  chan struct{} // closed when the host's last bytes have been passed on
}

func newRelay(guest io.ReadWriter) *relay {
	r := &relay{guest: guest}
	go func() {
		buf := make([]byte, 1000) // so that frames are cut
		for {
			n, err := guest.Read(buf)
			r.mu.Lock()
			host := r.host
			r.mu.Unlock()
			if err != nil {
				host.Close()
				return
			}
			_, _ = host.Write(buf[:n]) // what an old host misses is lost
		}
	}()
	return r
}

func (r *relay) connect() net.Conn {
	ours, theirs := net.Pipe()
	sent := make(chan struct{})
	r.mu.Lock()
	old, oldSent := r.host, r.sent
	r.host, r.sent = ours, sent
	r.mu.Unlock()
	if old != nil {
		old.Close()
		<-oldSent
	}
	go func() {
		_, _ = io.Copy(r.guest, ours)
		close(sent)
	}()
	return theirs
}
