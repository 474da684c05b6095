//go:build kube

package kube

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/api/client"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/verify/mock"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func addClass(t *testing.T, name, more string) {
	testenv.Check(t, admin.do("POST", classes, fmt.Sprintf(`{"metadata": {"name": %q}, %s}`, name, more), nil))
}

// onStandIn has the class gvisor, on a node of its own, and two that are only runc: kata, and one that the chart doesn't name.
func onStandIn(t *testing.T) (*cluster, *standIn) {
	c := &cluster{plane: startPlane(t)}
	addClass(t, "gvisor", `"handler": "runsc", "scheduling": {"nodeSelector": {"kind": "sandboxed"}, "tolerations": [{"key": "sandboxed", "operator": "Exists"}]}`)
	addClass(t, "kata", `"handler": "runc"`)
	addClass(t, "unnamed", `"handler": "runc"`)
	// Its server can't have kata, which is there to be refused.
	c.account = c.install(t, "classes: {gvisor: gvisor, microvm: kata}\nserver: {args: [--kube-class=microvm=none]}")
	return c, startStandIn(t)
}

func TestCluster(t *testing.T) {
	if !sealed(t) {
		return
	}
	c, node := onStandIn(t)
	c.runCases(t,
		testCase{"the chart installs with every value", c.chartInstallsWithEveryValue},
		testCase{"its server works", c.chartsServerWorks},
		testCase{"its roles allow no more", c.rolesAllowNoMore},
		testCase{"it admits only sandboxes", c.admitsOnlySandboxes},
		testCase{"pods are placed by class", c.placedByClass},
		testCase{"a class that is missing or false is refused", c.classesAreChecked},
		testCase{"an open network is refused", func(t *testing.T) { c.fenceIsChecked(t, node) }},
		testCase{"a pod's troubles give their reasons", c.troubles},
		testCase{"a GPU is requested", c.gpuIsRequested},
		testCase{"a pool has pods, and only disks are saved", c.poolAndSnapshots},
		testCase{"a killed server leaves no pod, and exceeds no budget", c.killedAndRestarted},
		testCase{"a dead server's pods are collected", c.collected},
		testCase{"the server outlasts the API server", c.outlastsAPIServer},
	)
}

func (c *cluster) placedByClass(t *testing.T) {
	for _, class := range []string{"", "gvisor"} {
		var flags []string
		if class != "" {
			flags = []string{"--allow", "api.test"}
		}
		s := c.serve(t, append(flags, "--kube-class", "gvisor=gvisor", "--cpus", "0.5", "--overcommit", "2")...)
		b := s.create()
		s.prints(b, `id -u; uname -n; echo $FROM_IMAGE; env | grep -c KUBERNETES; ls /var/run/secrets 2>/dev/null; dmesg 2>&1 | grep -c 'Starting gVisor'; true`,
			"1000\nsandbox\nyes\n0\n"+map[string]string{"": "0\n", "gvisor": "1\n"}[class])
		if class == "" {
			s.prints(b, `grep -c ' /proc/version proc ro,' /proc/mounts`, "1\n")
		}
		p := s.podOf(b)
		planned, err := b.Plan(t.Context())
		testenv.Check(t, err)
		var sizes struct {
			Ceilings struct {
				Cap policy.Size `json:"memory_cap"`
			}
		}
		testenv.Check(t, json.Unmarshal(planned.Plan, &sizes))
		if got := *cmp.Or(p.Spec.RuntimeClassName, new("")); got != class || (p.Spec.NodeName == "sandboxed") != (class != "") {
			t.Errorf("the pod has the class %q, on %s", got, p.Spec.NodeName)
		} else if r := p.Spec.Containers[0].Resources; r.Limits.Cpu().MilliValue() != 500 || r.Requests.Cpu().MilliValue() != 250 || r.Limits.Memory().Value()>>20 != int64(sizes.Ceilings.Cap+1<<20-1)>>20 {
			t.Errorf("its resources are %s, for a cap of %d", marshal(r), sizes.Ceilings.Cap)
		} else if p.Spec.ActiveDeadlineSeconds == nil || len(p.OwnerReferences) != 1 || *p.Spec.AutomountServiceAccountToken {
			t.Errorf("it is %s", marshal(p))
		}
		testenv.Check(t, b.Kill(t.Context()))
		await(t, "its pod to go", func() bool { return admin.do("GET", podPath(&p), nil, nil) != nil })
	}
}

func (c *cluster) classesAreChecked(t *testing.T) {
	c.refuses(t, "--kube-class gvisor=CLASS", "--allow", "api.test")
	c.refuses(t, "its RuntimeClass is not gVisor's", "--allow", "api.test", "--kube-class", "gvisor=kata")
	c.refuses(t, "kata has no kernel of its own", "--kube-class", "microvm=kata")
	testenv.Check(t, admin.do("DELETE", classes+"/kata", nil, nil))
	c.refuses(t, `the cluster has no RuntimeClass "kata"`, "--kube-class", "microvm=kata")
}

func (c *cluster) fenceIsChecked(t *testing.T, node *standIn) {
	node.lax.Store(true)
	c.refuses(t, "doesn't enforce NetworkPolicies")
	node.lax.Store(false)

	s := c.serve(t, "--kube-lease", "8s")
	s.create()
	testenv.Check(t, admin.do("POST", policies, `{"metadata": {"name": "dns"}, "spec": {"podSelector": {}, "egress": [{"ports": [{"port": 53}]}]}}`, nil))
	defer func() { testenv.Check(t, admin.do("DELETE", policies+"/dns", nil, nil)) }()
	const why = "the NetworkPolicy dns allows sandboxes some traffic"
	await(t, "the running server to notice", func() bool {
		_, err := s.client.Plan(t.Context(), api.Create{})
		if err == nil {
			_, err = s.try()
		}
		return err != nil && strings.Contains(err.Error(), why)
	})
	s.stop()
	c.refuses(t, why)
	planned, err := c.serve(t, "--accept-risk", "a test").create().Plan(t.Context())
	if testenv.Check(t, err); !strings.Contains(string(planned.Plan), `"accepted_risk":"a test"`) || !strings.Contains(string(planned.Plan), why) {
		t.Errorf("the plan is %s", planned.Plan)
	}
}

// isUnavailable requires the status after which a client tries again.
func isUnavailable(t *testing.T, err error, why string) {
	t.Helper()
	testenv.Refused(t, err, why)
	if refusal, _ := errors.AsType[*client.Refusal](err); refusal == nil || refusal.Code != http.StatusServiceUnavailable {
		t.Errorf("got %#v, want a 503", err)
	}
}

func (c *cluster) troubles(t *testing.T) {
	c.refuses(t, "the image "+registryHost+"/absent:1 can't be pulled", "--image", registryHost+"/absent:1")

	s := c.serve(t, "--memory", "10GiB", "--overcommit", "1", "--kube-pending", "2s")
	var first *client.Sandbox
	var err error
	for made := 0; err == nil && made < 4; made++ {
		var b *client.Sandbox
		b, err = s.try()
		first = cmp.Or(first, b)
	}
	if isUnavailable(t, err, "Insufficient memory"); first == nil {
		t.Fatal("the nodes were full from the start")
	}
	c.evicts(t, s, first)
}

func (c *cluster) evicts(t *testing.T, s *server, b *client.Sandbox) {
	p, wait := s.podOf(b), s.begin(b, "sleep 300")
	testenv.Check(t, admin.do("POST", podPath(&p)+"/eviction", fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, p.Name), nil))
	_, err := wait()
	testenv.Refused(t, err, "the pod was evicted: Eviction API")
}

// The stand-in has no device to give, which is as far as this can go.
func (c *cluster) gpuIsRequested(t *testing.T) {
	needs := policyFile(t, "needs: [gpu]")
	c.refuses(t, "the pod has no NVIDIA device", "-p", needs)
	c.refuses(t, "Insufficient example.test/gpu", "-p", needs, "--kube-gpu", "example.test/gpu", "--kube-pending", "2s")
}

func (c *cluster) poolAndSnapshots(t *testing.T) {
	s := c.serve(t, "--pool", "2")
	await(t, "the pool", func() bool { return s.Metric(t, "berm_pool_waiting") >= 2 })
	waiting := listPods(t)
	b := s.create()
	if p := s.podOf(b); !slices.ContainsFunc(waiting, func(w corev1.Pod) bool { return w.UID == p.UID }) {
		t.Errorf("%s was not one of the pool's", p.Name)
	}
	s.prints(b, "echo kept >f", "")
	_, err := b.Snapshot(t.Context(), "", true)
	testenv.Refused(t, err, "saves only its disk")
	p := s.podOf(b)
	testenv.Check(t, b.Pause(t.Context(), false))
	await(t, "the paused sandbox's pod to go", func() bool { return admin.do("GET", podPath(&p), nil, nil) != nil })
	testenv.Check(t, b.Resume(t.Context(), time.Hour, false))
	s.prints(b, "cat f", "kept\n")
}

func (c *cluster) killedAndRestarted(t *testing.T) {
	const budget, rounds = 5, 3
	world, err := mock.New(t.TempDir())
	testenv.Check(t, err)
	defer world.Close()
	_, err = world.Listen(80, false)
	testenv.Check(t, err)
	home, ceiling := t.TempDir(), policyFile(t, fmt.Sprintf(`network: {allow: [{host: api.test, address: 127.0.0.1}]}
actions: [{name: pay, host: api.test, methods: [POST], paths: [/refunds], cost: {usd: 1}, budget_usd: %d, per: day}]`, budget))
	count := func(method string) (n int) {
		return len(slices.DeleteFunc(world.Seen(), func(r mock.Request) bool { return r.Method != method }))
	}
	var left []corev1.Pod
	for round := range rounds + 1 {
		s := c.serveOn(t, home, "-p", ceiling, "--tier", "container", "--accept-risk", "a test", "--pool", "1")
		await(t, "the last server's pods to go", func() bool {
			return !slices.ContainsFunc(left, func(p corev1.Pod) bool { return admin.do("GET", podPath(&p), nil, nil) == nil })
		})
		if round == rounds {
			s.stop()
			break
		}
		// Each tries to pay more often than the last, and is killed at it.
		reads := count("GET")
		s.begin(s.create(), `while :; do wget -qO- --post-data= http://api.test/refunds; wget -qO- http://api.test/a; sleep 0.1; done >/dev/null 2>&1`)
		await(t, "payments", func() bool { return count("GET") > reads+2*round })
		left = listPods(t)
		s.kill()
	}
	store, err := audit.Open(home)
	testenv.Check(t, err)
	report, err := store.Verify(audit.VerifyOptions{})
	testenv.Check(t, err)
	if paid := count("POST"); paid > budget || paid < budget-rounds || count("GET") <= budget || len(report.Problems) > 0 || len(report.Tasks) != rounds {
		t.Errorf("%d payments of %d were made, for a budget of %d; the records are %+v", paid, count("GET"), budget, report)
	}
}

func (c *cluster) collected(t *testing.T) {
	lease := policy.Duration(testenv.Patience / 20)
	s := c.serve(t, "--pool", "1", "--kube-lease", lease.String())
	b := s.create()
	// As when a deletion was lost.
	made := s.podOf(b)
	stray := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "stray", Namespace: namespace, Labels: made.Labels, OwnerReferences: made.OwnerReferences}, Spec: made.Spec}
	stray.Spec.NodeName, stray.Spec.NodeSelector = "", map[string]string{"kind": "absent"}
	testenv.Check(t, admin.do("POST", pods, stray, nil))
	time.Sleep(time.Duration(lease) * 3 / 2)
	await(t, "the stray to go", func() bool { return admin.do("GET", podPath(&stray), nil, nil) != nil })
	s.prints(b, "echo alive", "alive\n")
	s.kill()
}

func (c *cluster) outlastsAPIServer(t *testing.T) {
	s := c.serve(t, "--pool", "1", "--kube-lease", "20s")
	b := s.create()
	s.prints(b, "echo before", "before\n")
	wait := s.begin(b, "sleep 300")
	await(t, "the pool", func() bool { return s.Metric(t, "berm_pool_waiting") >= 1 })
	cut := listPods(t)

	testenv.Check(t, c.apiServer.Kill())
	if _, err := wait(); err == nil {
		t.Error("a command whose stream was cut succeeded")
	}
	_, err := s.try()
	isUnavailable(t, err, "the cluster is unavailable")
	await(t, "what the server knows of the fence to be a lease old", func() bool {
		planned, err := s.client.Plan(t.Context(), api.Create{})
		if testenv.Check(t, err); strings.Contains(string(planned.Plan), "/namespaces/") {
			t.Errorf("the plan has the API server's address: %s", planned.Plan)
		}
		return strings.Contains(string(planned.Plan), "can't list NetworkPolicies")
	})
	_, err = s.try()
	isUnavailable(t, err, "the cluster is unavailable")

	c.startAPIServer()
	awaitAPIServer(t)
	await(t, "the server to read the fence again", func() bool {
		if b, err = s.try(); err != nil {
			isUnavailable(t, err, "")
		}
		return err == nil
	})
	s.prints(b, "echo after", "after\n")
	await(t, "the pods that were cut off to go", func() bool {
		return !slices.ContainsFunc(cut, func(p corev1.Pod) bool { return admin.do("GET", podPath(&p), nil, nil) == nil })
	})
}
