//go:build kube

package kube

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"

	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// startKubelet boots the VM rig as a node, with the Debian packages, gVisor's shim and kube-network-policies in a folder.
func (p *plane) startKubelet(t *testing.T, packages string) {
	pause, err := mutate.Config(imageOf(t, imagetest.Tar(busybox(t))), v1.Config{Entrypoint: []string{"/bin/busybox", "sleep", "1000d"}})
	testenv.Check(t, err)
	testenv.Check(t, remote.Write(name.MustParseReference(registryHost+"/pause:1"), pause))

	dir := t.TempDir()
	testenv.Check(t, errors.Join(os.CopyFS(dir, os.DirFS("node")), os.CopyFS(dir, os.DirFS(packages)),
		os.Rename(p.kubeconfig(t, admin, "https://"+hostFromRig+":6443"), dir+"/kubeconfig")))
	testenv.Write(t, dir+"/bin/kubelet", testenv.Read(t, program(t, "kubelet")))
	testenv.Write(t, dir+"/bin/runsc", testenv.Read(t, testenv.Bin()+"/runsc"))
	testenv.Check(t, admin.do("POST", "/api/v1/namespaces/default/serviceaccounts", `{"metadata": {"name": "enforcer"}}`, nil))
	token, err := tokenOf("default", "enforcer")
	testenv.Check(t, err)
	testenv.Write(t, dir+"/enforcer/token", string(token))
	testenv.Write(t, dir+"/enforcer/ca.crt", testenv.Read(t, p.dir+"/apiserver.crt"))
	p.daemon(testenv.Bin()+"/rig", "-dir", dir, "-disk", storeWith(t, packages, p.images.Base(t)), "-forward", "10250", "-timeout", "48h", "--", "./start.sh")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the node's last words: %s", p.lastWords("rig"))
		}
	})
	await(t, "the node", func() bool {
		var node corev1.Node
		_ = admin.do("GET", "/api/v1/nodes/localhost", nil, &node) // it isn't there yet
		return strings.Contains(string(marshal(node.Status.Conditions)), `"reason":"KubeletReady"`)
	})
}

// storeWith returns a disk with containerd's state after a pull, which for `base` takes the emulated node half an hour.
// This containerd only keeps images: it has no CRI, and runs nothing.
func storeWith(t *testing.T, packages, image string) string {
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `dpkg-deb -x "$0"/containerd_*.deb .
		printf '%s\n' 'version = 2' 'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]' >config
		mount -t tmpfs state /run
		usr/bin/containerd --config config --root "$PWD/store" &
		until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.1; done
		usr/bin/ctr --namespace k8s.io images pull --plain-http "$1" >/dev/null
		kill $! && wait
		mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d store disk 8G && rm -r store`, packages, image)
	cmd.Dir, cmd.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("pulling %s: %v: %s", image, err, out)
	}
	return cmd.Dir + "/disk"
}

// onKubelet has the class gvisor, and one whose runtime the node lacks. Nothing there enforces NetworkPolicies until fenceIsReal has run.
func onKubelet(t *testing.T, packages string) *cluster {
	testenv.Patience = 20 * time.Minute
	c := &cluster{plane: startPlane(t), always: []string{"--accept-risk", "a test", "--kube-pending", "5m"}}
	addClass(t, "gvisor", `"handler": "runsc"`)
	addClass(t, "kata", `"handler": "kata"`)
	// With no kube-proxy, the API server's Service leads nowhere.
	c.install(t, `acceptRisk: a test
classes: {gvisor: gvisor, microvm: kata}
server: {args: [--kube-class=microvm=none, --kube-class=gvisor=none], env: [{name: KUBERNETES_SERVICE_HOST, value: `+hostFromRig+`}, {name: KUBERNETES_SERVICE_PORT, value: "6443"}]}`)
	c.startKubelet(t, packages)
	return c
}

func TestKubelet(t *testing.T) {
	packages := os.Getenv("BERM_TEST_NODE")
	if packages == "" {
		t.Skip("BERM_TEST_NODE doesn't name a folder with the node's packages")
	}
	rig := testenv.Built(t, "rig", "test/vm")
	if !testenv.Rerun() { // its image is built from the network
		if out, err := exec.CommandContext(t.Context(), rig, "--", "true").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	if !sealed(t, withBase(t)) {
		return
	}
	c := onKubelet(t, packages)
	c.runCases(t, c.kubeletCases()...)
	c.runSuite(t, map[plan.Tier]string{plan.Container: "", plan.GVisor: "gvisor"}, true)
}

func (c *cluster) kubeletCases() []testCase {
	return []testCase{
		{"the chart's server works", c.chartsServerWorks},
		{"the network is open until a plug-in closes it", c.fenceIsReal},
		{"refusals give the node's reasons", func(t *testing.T) {
			c.refuses(t, `no runtime for "kata" is configured`, "--kube-class", "microvm=kata")
			c.refuses(t, "the image "+registryHost+"/absent:1 can't be pulled", "--image", registryHost+"/absent:1")
		}},
		{"an eviction gives its reason", func(t *testing.T) {
			s := c.serve(t)
			c.evicts(t, s, s.create())
		}},
		{"a killed server leaves no pod, and exceeds no budget", c.killedAndRestarted},
		{"a dead server's pods are collected", c.collected},
	}
}

// fenceIsReal lets the node's plug-in read the policies, which it has been trying to.
func (c *cluster) fenceIsReal(t *testing.T) {
	c.refuses(t, "doesn't enforce NetworkPolicies", "--accept-risk", "")

	testenv.Check(t, admin.do("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", `{"metadata": {"name": "enforcer"},
		"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "enforcer"}]}`, nil))
	await(t, "the plug-in", func() bool { return strings.Contains(testenv.Read(t, c.logOf("rig")), "Syncing nftables rules") })
	s := c.serve(t, "--accept-risk", "", "--kube-class", "gvisor=gvisor")
	b := s.create()
	s.prints(b, "echo fenced", "fenced\n")
	planned, err := b.Plan(t.Context())
	if testenv.Check(t, err); strings.Contains(string(planned.Plan), "its pod's network") {
		t.Errorf("the plan is %s", planned.Plan)
	}
}
