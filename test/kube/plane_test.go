//go:build kube

// Package kube tries the Kubernetes back end on a real control plane, with no route out. Its
// node is a stand-in for a kubelet that runs runc and runsc, or a real one in the VM rig.
package kube

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	testenv.Patience = 2 * time.Minute
	testenv.Main(m)
}

const (
	apiServer = "https://127.0.0.1:6443"
	// hostFromRig is this loopback, to the VM rig.
	hostFromRig = "10.0.2.2"
	// The chart's release is called berm, in the namespace default.
	namespace = "berm-sandboxes"
	pods      = "/api/v1/namespaces/" + namespace + "/pods"
	policies  = "/apis/networking.k8s.io/v1/namespaces/" + namespace + "/networkpolicies"
	classes   = "/apis/node.k8s.io/v1/runtimeclasses"
)

// program finds one of those that `make test-kube` installs.
func program(t *testing.T, name string) string {
	dir := os.Getenv("BERM_TEST_KUBE")
	if dir == "" {
		t.Skip("BERM_TEST_KUBE doesn't name a folder with Kubernetes' programs, etcd and helm")
	}
	return filepath.Join(dir, name)
}

// An account is the token of one that makes requests.
type account string

var (
	admin    = account(rand.Text())
	insecure = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
)

// do sends a value, or a string of JSON.
func (a account) do(method, path string, in, out any) error {
	body, err := json.Marshal(in)
	if text, ok := in.(string); ok || in == nil {
		body = []byte(text)
	}
	r, requestErr := http.NewRequest(method, apiServer+path, bytes.NewReader(body))
	if err = cmp.Or(err, requestErr); err != nil {
		return err
	}
	r.Header.Set("Authorization", "Bearer "+string(a))
	r.Header.Set("Content-Type", cmp.Or(map[string]string{"PATCH": "application/strategic-merge-patch+json"}[method], "application/json"))
	reply, err := insecure.Do(r)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if body, err = io.ReadAll(reply.Body); err != nil || reply.StatusCode >= 300 {
		return errors.Join(err, fmt.Errorf("%s %s: %s: %s", method, path, reply.Status, body))
	} else if out == nil {
		return nil
	}
	return json.Unmarshal(body, out)
}

// A plane is etcd, an API server, a scheduler, the controllers that berm relies on, and a registry.
type plane struct {
	dir    string
	images *images
	// owner is the test that it lasts for.
	owner     *testing.T
	apiServer *os.Process
}

func startPlane(t *testing.T) *plane {
	p := &plane{dir: t.TempDir(), owner: t}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testenv.Check(t, err)
	testenv.Write(t, p.dir+"/key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	testenv.Write(t, p.dir+"/tokens", string(admin)+",admin,admin,system:masters\n")
	p.daemon(program(t, "etcd"), "--unsafe-no-fsync", "--data-dir=etcd")
	p.startAPIServer()
	p.images = startRegistry(t)
	awaitAPIServer(t)
	common := []string{"--kubeconfig=" + p.kubeconfig(t, admin, apiServer), "--leader-elect=false", "--secure-port=0"}
	p.daemon(program(t, "kube-scheduler"), common...)
	p.daemon(program(t, "kube-controller-manager"), append(common, "--root-ca-file=apiserver.crt",
		"--controllers=garbagecollector,job,ttl-after-finished,serviceaccount,statefulset,root-ca-cert-publisher,resourcequota")...)
	return p
}

func (p *plane) startAPIServer() {
	p.apiServer = p.daemon(program(p.owner, "kube-apiserver"), strings.Fields(`--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --cert-dir=.
		--advertise-address=`+hostFromRig+` --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24
		--token-auth-file=tokens --authorization-mode=RBAC --allow-privileged --kubelet-preferred-address-types=Hostname
		--service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test
		--disable-admission-plugins=TaintNodesByCondition --enable-admission-plugins=OwnerReferencesPermissionEnforcement`)...)
}

func awaitAPIServer(t *testing.T) {
	await(t, "the API server", func() bool { return admin.do("GET", "/readyz", nil, nil) == nil })
}

// lastWords returns the end of what a daemon has written.
func (p *plane) lastWords(name string) string {
	said := testenv.Read(p.owner, p.logOf(name))
	return said[max(0, len(said)-8000):]
}

func (p *plane) logOf(name string) string { return filepath.Join(p.dir, filepath.Base(name)+".log") }

// daemon runs a program until the plane's test ends.
func (p *plane) daemon(name string, args ...string) *os.Process {
	t := p.owner
	log, err := os.Create(p.logOf(name))
	testenv.Check(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.dir, log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Check(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			t.Errorf("%s ended by itself: %s", name, p.lastWords(name))
		}
	})
	return cmd.Process
}

// await is [testenv.Eventually], for what takes a request to find out.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		time.Sleep(testenv.Patience / 1000)
		return done()
	})
}

func (p *plane) kubeconfig(t *testing.T, a account, server string) string {
	name := filepath.Join(p.dir, rand.Text())
	testenv.Check(t, os.WriteFile(name, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority-data": %s}}], "users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, server, marshal([]byte(testenv.Read(t, p.dir+"/apiserver.crt"))), a), 0o600))
	return name
}

func marshal(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

func tokenOf(namespace, serviceAccount string) (account, error) {
	var reply struct{ Status struct{ Token account } }
	err := admin.do("POST", "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+serviceAccount+"/token", `{"spec": {"expirationSeconds": 86400}}`, &reply)
	return reply.Status.Token, err
}

func listPods(t *testing.T) []corev1.Pod {
	var list corev1.PodList
	testenv.Check(t, admin.do("GET", pods, nil, &list))
	return list.Items
}

func awaitNoPod(t *testing.T) {
	t.Helper()
	await(t, "the pods and their owners to go", func() bool {
		var jobs struct{ Items []any }
		testenv.Check(t, admin.do("GET", "/apis/batch/v1/namespaces/"+namespace+"/jobs", nil, &jobs))
		return len(jobs.Items)+len(listPods(t)) == 0
	})
}

func (p *plane) helm(t *testing.T, args ...string) error {
	cmd := exec.CommandContext(t.Context(), program(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + p.dir, "KUBECONFIG=" + p.kubeconfig(t, admin, apiServer)}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("helm: %w: %s", err, out)
	}
	return nil
}

const chart = "../../packaging/helm"

// install leaves the chart's server stopped, and has all that follows use that server's account.
func (p *plane) install(t *testing.T, values string) account {
	testenv.Write(t, p.dir+"/values.yaml", fmt.Sprintf("image: %s\npolicy: {image: %s, limits: {memory: 64MiB, disk: 16MiB}}\n%s", p.images.own, p.images.small, values))
	testenv.Check(t, p.helm(t, "install", "berm", chart, "-f", p.dir+"/values.yaml", "--set", "server.storage.size=,sandboxes.pool=0"))
	scale(t, 0)
	token, err := tokenOf("default", "berm")
	testenv.Check(t, err)
	t.Setenv("KUBECONFIG", p.kubeconfig(t, token, apiServer))
	await(t, "the namespace's account", func() bool {
		return admin.do("GET", "/api/v1/namespaces/"+namespace+"/serviceaccounts/default", nil, nil) == nil
	})
	return token
}

func scale(t *testing.T, replicas int) {
	testenv.Check(t, admin.do("PATCH", "/apis/apps/v1/namespaces/default/statefulsets/berm", fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas), nil))
}
