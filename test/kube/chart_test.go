//go:build kube

package kube

import (
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func serverArgs(t *testing.T, release string) []string {
	var set struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	testenv.Check(t, admin.do("GET", "/apis/apps/v1/namespaces/default/statefulsets/"+release, nil, &set))
	return set.Spec.Template.Spec.Containers[0].Args
}

func (c *cluster) chartInstallsWithEveryValue(t *testing.T) {
	const values = `image=berm:1,imagePullSecrets={pull},classes.container=,classes.gvisor=gvisor,tier=gvisor,acceptRisk=costs $(5),sandboxes.overcommit=2.5,` +
		`sandboxes.quota.pods=9,server.tlsSecret=tls,server.domain=sandboxes.test,server.args={--grace=1s},policy.limits.pids=1000000`
	testenv.Check(t, c.helm(t, "install", "other", chart, "--set", values))
	args := strings.Join(serverArgs(t, "other"), " ")
	for _, want := range []string{"--kube-class=container=none", "--kube-class=gvisor=gvisor", "--accept-risk=costs $$(5)", "--overcommit=2.5", "--kube-pull-secret=pull", "--tls-key=", "--grace=1s"} {
		if !strings.Contains(args, want) {
			t.Errorf("the server has %s, and not %s", args, want)
		}
	}
	// With no container tier, the default runtime is for unprivileged witnesses alone.
	await(t, "the admission policy", func() bool {
		err := admin.do("POST", "/api/v1/namespaces/other-sandboxes/pods?dryRun=All",
			`{"metadata": {"name": "p"}, "spec": {"automountServiceAccountToken": false, "containers": [{"name": "c", "image": "i"}]}}`, nil)
		return err != nil && strings.Contains(err.Error(), "one of the RuntimeClasses")
	})
	testenv.Check(t, c.helm(t, "uninstall", "other"))
	for set, why := range map[string]string{"tier=gvisor": "image must name", "image=i,classes.gvisor=default": "only container", "image=i,clases.gvisor=g": "clases", "image=i,sandboxes.namespace=default": "the release's own"} {
		testenv.Refused(t, c.helm(t, "template", chart, "--set", set), why)
	}
}

func (c *cluster) rolesAllowNoMore(t *testing.T) {
	testenv.Check(t, c.account.do("GET", pods, nil, nil))
	testenv.Check(t, c.account.do("GET", classes+"/gvisor", nil, nil))
	for _, request := range []string{"GET /api/v1/namespaces/" + namespace + "/secrets", "GET /api/v1/namespaces/default/pods", "POST /api/v1/namespaces/default/pods",
		"GET /api/v1/nodes", "GET " + classes, "PATCH " + pods + "/p", "DELETE " + policies + "/deny-all", "POST " + policies} {
		method, path, _ := strings.Cut(request, " ")
		testenv.Refused(t, c.account.do(method, path, "{}", nil), "403 Forbidden")
	}
}

func (c *cluster) admitsOnlySandboxes(t *testing.T) {
	s := c.serve(t)
	made := s.podOf(s.create())
	try := func(edit func(*corev1.PodSpec, *corev1.Container)) error {
		p := corev1.Pod{Spec: *made.Spec.DeepCopy()}
		p.Name = "edited"
		edit(&p.Spec, &p.Spec.Containers[0])
		return c.account.do("POST", pods+"?dryRun=All", p, nil)
	}
	testenv.Check(t, try(func(*corev1.PodSpec, *corev1.Container) {}))
	annotated := corev1.Pod{Spec: made.Spec}
	annotated.Name, annotated.Annotations = "annotated", map[string]string{"dev.gvisor.flag.debug": "true"}
	testenv.Refused(t, c.account.do("POST", pods+"?dryRun=All", annotated, nil), "asks nothing more")
	for _, edit := range []func(*corev1.PodSpec, *corev1.Container){
		func(p *corev1.PodSpec, _ *corev1.Container) { p.HostNetwork = true },
		func(p *corev1.PodSpec, _ *corev1.Container) { p.HostPID = true },
		func(p *corev1.PodSpec, _ *corev1.Container) { p.AutomountServiceAccountToken = new(true) },
		func(p *corev1.PodSpec, _ *corev1.Container) { p.RuntimeClassName = new("unnamed") },
		func(p *corev1.PodSpec, _ *corev1.Container) {
			p.Volumes[0].VolumeSource = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/canary"}}
		},
		func(_ *corev1.PodSpec, c *corev1.Container) {
			c.StartupProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}
		},
		func(_ *corev1.PodSpec, c *corev1.Container) { c.SecurityContext.Privileged = new(true) },
		func(_ *corev1.PodSpec, c *corev1.Container) { c.SecurityContext.Capabilities.Add[0] = "SYS_MODULE" },
		func(_ *corev1.PodSpec, c *corev1.Container) {
			c.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "pull"}}}}
		},
	} {
		testenv.Refused(t, try(edit), "denied request: a sandbox")
	}
}

// chartsServerWorks runs it as the chart describes it, from berm's image, and does what the chart's notes say.
func (c *cluster) chartsServerWorks(t *testing.T) {
	scale(t, 1)
	defer scale(t, 0)
	run := func(args ...string) (string, error) {
		u, err := url.Parse(apiServer + "/api/v1/namespaces/default/pods/berm-0/exec?stdout=1&stderr=1&" + url.Values{"command": args}.Encode())
		testenv.Check(t, err)
		executor, err := remotecommand.NewSPDYExecutor(&rest.Config{BearerToken: string(admin), TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, "POST", u)
		testenv.Check(t, err)
		var stdout, stderr strings.Builder
		err = executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr})
		return stdout.String() + stderr.String(), err
	}
	await(t, "the chart's server", func() bool {
		var p corev1.Pod
		if admin.do("GET", "/api/v1/namespaces/default/pods/berm-0", nil, &p) != nil || len(p.Status.ContainerStatuses) == 0 {
			return false
		} else if status := p.Status.ContainerStatuses[0]; status.State.Terminated != nil || status.RestartCount > 0 {
			t.Fatalf("it ended: %s", marshal(status))
		}
		_, err := run("berm", "env")
		return err == nil
	})
	// The attempt is seen by a gateway, in its jail.
	if said, err := run("berm", "run", "--server", "--", "sh", "-c", "id -u; ! wget -q http://denied.test"); err != nil || !strings.HasPrefix(said, "1000\n") || !strings.Contains(said, "berm: denied") {
		t.Errorf("%v: %s", err, said)
	}
}
