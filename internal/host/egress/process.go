package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// hostID is the gateway's account when berm is root: the one below every sandbox's.
const hostID = idmap.First - 1

const startTimeout = time.Minute

// A process is a running berm-gateway. It ends by itself when its stream does, so it
// can't outlive berm.
type process struct {
	*os.Process
	conn   *gatewayrpc.Conn
	stderr *os.File
	gone   chan struct{}

	mu       sync.Mutex
	drains   uint64
	draining map[uint64]chan struct{}
}

func startProcess(ctx context.Context, program string, setup *gatewayrpc.Setup, tap *os.File) (g *process, _ *gatewayrpc.CertificateAuthority, err error) {
	if g, err = spawn(program); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { g.conn.Close() })()
	var m *gatewayrpc.Message
	if err = g.conn.Send(&gatewayrpc.Message{Setup: setup}, tap); err == nil {
		m, _, err = g.conn.Receive()
	}
	switch {
	case err != nil || m.Ready == nil:
		return nil, nil, g.stop(cmp.Or(context.Cause(ctx), err, errors.New("it is not from this berm's build")))
	case m.Ready.Error != "":
		_ = g.stop(nil)
		return nil, nil, errors.New(termsafe.Line(m.Ready.Error))
	}
	return g, m.Ready.Authority, nil
}

func spawn(program string) (*process, error) {
	// It is run by descriptor, as root loses its way into other people's homes in a new
	// user namespace.
	binary, err := os.Open(program)
	if err != nil {
		return nil, err
	}
	defer binary.Close()
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(sockets[1]), "gateway")
	defer theirs.Close()
	g := &process{gone: make(chan struct{}), draining: map[uint64]chan struct{}{}}
	if g.conn, err = gatewayrpc.NewConn(os.NewFile(uintptr(sockets[0]), "gateway"), gatewayrpc.MaxFromGateway); err != nil {
		return nil, err
	}
	var stderr *os.File
	if g.stderr, stderr, err = os.Pipe(); err != nil {
		return nil, errors.Join(err, g.conn.Close())
	}
	defer stderr.Close()
	uid, gid := os.Geteuid(), os.Getegid()
	if idmap.Privileged() {
		uid, gid = hostID, hostID
	}
	g.Process, err = os.StartProcess("/proc/self/fd/3", []string{"berm-gateway", "link"}, &os.ProcAttr{
		// One processor bounds what a sandbox can make it burn, and is no slower than two.
		Dir: "/", Env: []string{"GOMAXPROCS=1", "GOTRACEBACK=none"}, Files: []*os.File{theirs, stderr, stderr, binary},
		Sys: &syscall.SysProcAttr{
			Setsid:      true,
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: gatewayrpc.GatewayID, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gatewayrpc.GatewayID, HostID: gid, Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETUID, unix.CAP_SETGID}, // for it to confine itself

			GidMappingsEnableSetgroups: idmap.Privileged(),
		},
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("running %s: %w", program, errors.Unwrap(err)), g.conn.Close(), g.stderr.Close())
	}
	return g, nil
}

// stop ends the process, and says why it ended, given how its stream failed.
func (g *process) stop(failure error) error {
	defer close(g.gone)
	g.conn.Close()
	_ = g.Kill() // it may be dead already
	state, _ := g.Wait()
	// A crash may print what the process held, so only the kind of crash is taken.
	said, _ := io.ReadAll(io.LimitReader(g.stderr, 256))
	g.stderr.Close()
	line, _, _ := bytes.Cut(said, []byte("\n"))
	hungUp := errors.Is(failure, io.EOF) || errors.Is(failure, unix.ECONNRESET) || errors.Is(failure, unix.EPIPE)
	switch {
	case bytes.HasPrefix(line, []byte("panic")):
		return errors.New("berm's gateway crashed")
	case len(line) > 0:
		return fmt.Errorf("berm's gateway failed (%s)", termsafe.Line(string(line)))
	case hungUp:
		return fmt.Errorf("berm's gateway ended (%v)", state)
	}
	return fmt.Errorf("berm ended its gateway (%w)", failure)
}

// answer takes over conn, which may be nil. If it fails, so does the next Receive.
func (g *process) answer(id uint64, a *gatewayrpc.Answer, conn *net.TCPConn) {
	var attached syscall.Conn
	if conn != nil {
		defer conn.Close()
		attached = conn
	}
	if g.conn.Send(&gatewayrpc.Message{ID: id, Answer: a}, attached) != nil {
		_ = g.Kill()
	}
}

// drain waits for the gateway to catch up with the sandbox. One that is stuck is killed.
// It first has it end some flows.
func (g *process) drain(cut ...gatewayrpc.Flow) {
	const limit = 30 * time.Second
	done := make(chan struct{})
	g.mu.Lock()
	g.drains++
	id := g.drains
	g.draining[id] = done
	g.mu.Unlock()
	defer time.AfterFunc(limit, func() { _ = g.Kill() }).Stop()
	_ = g.conn.Send(&gatewayrpc.Message{ID: id, Drain: true, Cut: cut}, nil) // else it is on its way out
	select {
	case <-done:
	case <-g.gone:
	}
}

func (g *process) drained(id uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if done := g.draining[id]; done != nil {
		close(done)
		delete(g.draining, id)
	}
}
