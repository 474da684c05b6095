package kube

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// An instance implements [tier.Instance], [tier.Remote], [tier.Freezer] and [tier.Watchable].
type instance struct {
	*pod
	link   *socketLink
	stream *guestwire.Tunnel
	image  *image.Image

	// ended is closed when the exec has, with execErr and what the guest said on its stderr.
	ended   chan struct{}
	execErr error
	said    prefixBuffer

	once sync.Once
	err  error // of Destroy
}

// An execStream is the exec's stdin and stdout.
type execStream struct {
	*io.PipeReader
	*io.PipeWriter
	hangUp context.CancelFunc
}

func (c execStream) Close() error {
	c.hangUp()
	return errors.Join(c.PipeReader.Close(), c.PipeWriter.Close())
}

// A prefixBuffer keeps the start of what is written to it.
type prefixBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (h *prefixBuffer) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.text = append(h.text, p[:min(len(p), 4096-len(h.text))]...)
	return len(p), nil
}

func (h *prefixBuffer) firstLine() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	line, _, _ := strings.Cut(strings.TrimSpace(string(h.text)), "\n")
	return line
}

// enter starts the guest, and returns when that has made the sandbox.
func (in *instance) enter(ctx context.Context, guest string, inside *jailspec.Pod, spec tier.Spec) (err error) {
	if in.link, err = newLink(); err != nil {
		return err
	}
	life, hangUp := context.WithCancel(context.Background())
	stdin, toGuest := io.Pipe()
	fromGuest, stdout := io.Pipe()
	in.stream, in.ended = guestwire.NewTunnel(execStream{fromGuest, toGuest, hangUp}, in.link), make(chan struct{})
	go in.stream.Watch(in.link.raw)
	go func() {
		in.execErr = in.cluster.exec(life, in.name, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &in.said}, guest, jailspec.RunArgument)
		close(in.ended)
		_, _ = stdout.Close(), stdin.Close()
	}()
	go func() { // a node that has gone closes no connection
		if s := in.await(life, func(s state) bool { return s.over() || s.deleting }); s.deleting {
			hangUp()
		}
		select {
		case <-life.Done():
		case <-time.After(explainLimit):
			hangUp()
		}
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, errors.New("berm-guest did not answer in its pod"))
	defer cancel()
	defer context.AfterFunc(ctx, func() { in.stream.Close() })()
	var report jailspec.PodReport
	if err = jailspec.WriteSpec(in.stream, inside); err == nil {
		err = sendCopies(in.stream, spec.Mounts)
	}
	if err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	if err == nil {
		err = jailspec.ReadSpec(in.stream, &report)
	}
	if err != nil {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := in.Explain(); err != nil {
			return err
		}
		return err
	}
	s, _ := in.now()
	_, digest, _ := strings.Cut(s.main().ImageID, "@")
	in.image = spec.Image.Pulled(digest, slices.DeleteFunc(report.Env, func(v string) bool { // the kubelet's and the runtime's
		return strings.HasPrefix(v, "KUBERNETES_") || strings.HasPrefix(v, "HOSTNAME=") || v == "NVIDIA_VISIBLE_DEVICES=void"
	}))
	return nil
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Link() (*os.File, error)    { return in.link.gateways, nil }
func (in *instance) Pulled() *image.Image       { return in.image }
func (in *instance) MayHang() string            { return "its pod, its node or the API server has stopped" }

// Freeze only cuts the link, as Kubernetes can't freeze a pod. The guest stops its processes, but they may have arranged to go on.
func (in *instance) Freeze() error { in.link.cut.Store(true); return nil }
func (in *instance) Thaw() error   { in.link.cut.Store(false); return nil }

func (in *instance) Place() (pod, node string) {
	s, _ := in.now()
	return in.cluster.Namespace + "/" + in.name, s.node
}

// Usage has only what the API tells without a metrics server.
func (in *instance) Usage() (u tier.Usage) {
	if s, _ := in.now(); s.outOfMemory() {
		u.OOMKills = 1
	}
	return u
}

// explainLimit is how long a pod's status may lag behind its stream.
const explainLimit = 15 * time.Second

func (in *instance) Explain() error {
	select {
	case <-in.ended:
	default: // it is what came on the stream that was wrong
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), explainLimit)
	defer cancel()
	said := in.said.firstLine()
	s := in.await(ctx, func(s state) bool {
		return s.over() || s.disruption() != nil || said != "" && !strings.Contains(said, jailspec.ExitPrefix)
	})
	switch {
	case s.disruption() != nil || s.outOfMemory():
		return s.disruption()
	case said != "":
		return withClusterMessage(said)
	case in.execErr != nil && !errors.As(in.execErr, new(exec.ExitError)) && !errors.Is(in.execErr, context.Canceled):
		return failure("reach the pod through the API server", in.execErr)
	}
	return nil
}

func (in *instance) Destroy() error {
	in.once.Do(func() {
		if in.stream != nil {
			in.stream.Close()
			in.link.close()
		}
		in.err = in.delete()
	})
	return in.err
}
