//go:build kube

package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A standIn does a kubelet's job for some nodes, with real runtimes, and changes none of the kernel's settings.
// Its pods share the test's loopback, but for those that it fences off as a network plug-in would.
type standIn struct {
	t   *testing.T
	dir string
	// lax makes it a cluster that ignores NetworkPolicies.
	lax atomic.Bool

	running sync.Map // containers, by their pods' names
	pulling sync.Mutex
}

func startStandIn(t *testing.T) *standIn {
	if _, err := exec.LookPath("runc"); err != nil {
		t.Skip(err)
	}
	s := &standIn{t: t, dir: t.TempDir()}
	// The test's own folder may be on an overlay already, and they stack only two high.
	testenv.Check(t, syscall.Mount("test", s.dir, "tmpfs", 0, "mode=755"))
	server := httptest.NewTLSServer(http.HandlerFunc(s.exec))
	for name, more := range map[string]string{"plain": "", "sandboxed": "", "accelerated": `, "nvidia.com/gpu": "1"`} {
		room := `{"cpu": "64", "memory": "16Gi", "pods": "100"` + more + `}`
		testenv.Check(t, admin.do("POST", "/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"kind": %[1]q}}, "status": {"capacity": %s,
			"addresses": [{"type": "Hostname", "address": "localhost"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}}`, name, room, server.Listener.Addr().(*net.TCPAddr).Port), nil))
	}
	testenv.Check(t, admin.do("PATCH", "/api/v1/nodes/sandboxed", `{"spec": {"taints": [{"key": "sandboxed", "effect": "NoSchedule"}]}}`, nil))
	var work sync.WaitGroup
	life, end := context.WithCancel(context.Background())
	work.Go(func() { s.follow(life, &work) })
	t.Cleanup(func() {
		end()
		work.Wait()
		server.Close()
		testenv.Check(t, syscall.Unmount(s.dir, syscall.MNT_DETACH))
	})
	return s
}

// follow runs each pod that has a node, until it is deleted.
func (s *standIn) follow(life context.Context, work *sync.WaitGroup) {
	stops := map[string]context.CancelFunc{}
	for ; life.Err() == nil; time.Sleep(50 * time.Millisecond) {
		var list corev1.PodList
		_ = admin.do("GET", "/api/v1/pods?resourceVersion=0", nil, &list) // it is asked again
		for _, p := range list.Items {
			id := string(p.UID)
			if p.Spec.NodeName != "" && stops[id] == nil {
				var ctx context.Context
				ctx, stops[id] = context.WithCancel(life)
				work.Go(func() {
					s.runPod(ctx, &p)
					<-ctx.Done()
					_ = admin.do("DELETE", podPath(&p)+"?gracePeriodSeconds=0", nil, nil) // the plane may have stopped
				})
			}
			if p.DeletionTimestamp != nil && stops[id] != nil {
				stops[id]()
			}
		}
	}
}

func podPath(p *corev1.Pod) string { return "/api/v1/namespaces/" + p.Namespace + "/pods/" + p.Name }

func (s *standIn) runPod(ctx context.Context, p *corev1.Pod) {
	var class nodev1.RuntimeClass
	if p.Spec.RuntimeClassName != nil {
		_ = admin.do("GET", classes+"/"+*p.Spec.RuntimeClassName, nil, &class) // admission has seen it
	}
	dir := s.dir + "/" + string(p.UID)
	defer os.RemoveAll(dir)
	for _, spec := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		c := &container{standIn: s, pod: p, spec: spec, podDir: dir, runtime: "runc"}
		if class.Handler == "runsc" {
			c.runtime = testenv.Bin() + "/runsc"
		}
		main := spec.Name == p.Spec.Containers[0].Name
		report := func(phase corev1.PodPhase, state corev1.ContainerState) {
			status := corev1.PodStatus{Phase: phase, PodIP: "127.0.0.1"}
			into := &status.InitContainerStatuses
			if main {
				into = &status.ContainerStatuses
			}
			*into = []corev1.ContainerStatus{{Name: spec.Name, Image: spec.Image, ImageID: c.imageID, State: state}}
			_ = admin.do("PATCH", podPath(p)+"/status", map[string]any{"status": status}, nil) // it may have gone
		}
		if err := c.pull(); err != nil {
			report(corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: err.Error()}})
			return
		}
		code, said := c.run(ctx, func() {
			if main {
				s.running.Store(p.Name, c)
				report(corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}})
			}
		})
		if s.running.Delete(p.Name); main || code != 0 {
			report(corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(code), Message: said}})
			return
		}
	}
}

// exec answers the API server, at /exec/NAMESPACE/POD/CONTAINER.
func (s *standIn) exec(w http.ResponseWriter, r *http.Request) {
	found, ok := s.running.Load(strings.Split(r.URL.Path, "/")[3])
	if !ok {
		http.Error(w, "container not found", http.StatusNotFound)
		return
	} else if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io"}); err != nil {
		return
	}
	opened := make(chan httpstream.Stream, 4)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() { <-replied; opened <- stream }()
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close()
	streams := map[string]httpstream.Stream{}
	for len(streams) < 3+len(r.URL.Query()["input"]) {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get("streamType")] = stream
		case <-conn.CloseChan():
			return
		}
	}
	cmd := found.(*container).exec(r.URL.Query()["command"])
	cmd.Stdout, cmd.Stderr = streams["stdout"], streams["stderr"]
	if stdin, _ := cmd.StdinPipe(); streams["stdin"] != nil { // nothing has set it
		go func() { _, _ = io.Copy(stdin, streams["stdin"]); stdin.Close() }()
	}
	status := `{"status": "Success"}`
	if exit, failed := errors.AsType[*exec.ExitError](cmd.Run()); failed {
		status = fmt.Sprintf(`{"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": "%d"}]}}`, uint8(exit.ExitCode()))
	}
	fmt.Fprint(streams["error"], status)
	for _, stream := range streams {
		stream.Close()
	}
}
