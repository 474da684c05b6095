package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/base/version"
	"github.com/berm-sandbox/berm/internal/host/tier"
)

// requestLimit bounds a request that has no caller to give up on it.
const requestLimit = 30 * time.Second

// A client has the four groups that berm uses. client-go's own set has fifty, and would triple the program.
type client struct {
	namespace                     string
	config                        *rest.Config
	parameters                    runtime.ParameterCodec
	core, batch, node, networking *rest.RESTClient
}

func newClient(namespace string, log *slog.Logger) (*client, error) {
	klog.SetSlogLogger(slog.New(debugHandler{log.Handler()}))
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errhint.With(errors.New("there is no cluster to use"), "Run berm in one, or set KUBECONFIG as for kubectl.")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), batchv1.AddToScheme(scheme), nodev1.AddToScheme(scheme), networkingv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config.NegotiatedSerializer, config.UserAgent = serializer.NewCodecFactory(scheme).WithoutConversion(), "berm/"+version.String()
	config.QPS = -1 // the API server has its own fairness
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	group := func(path string, v schema.GroupVersion) *rest.RESTClient {
		own := *config
		own.APIPath, own.GroupVersion = path, &v
		made, groupErr := rest.RESTClientForConfigAndClient(&own, shared)
		err = cmp.Or(err, groupErr)
		return made
	}
	c := &client{namespace, config, runtime.NewParameterCodec(scheme), group("/api", corev1.SchemeGroupVersion),
		group("/apis", batchv1.SchemeGroupVersion), group("/apis", nodev1.SchemeGroupVersion), group("/apis", networkingv1.SchemeGroupVersion)}
	return c, err
}

// debugHandler logs client-go's words at the debug level. What it calls an error is a stream's
// ordinary end, or comes back from a call too.
type debugHandler struct{ slog.Handler }

func (d debugHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level = slog.LevelDebug; !d.Enabled(ctx, r.Level) {
		return nil
	}
	return d.Handler.Handle(ctx, r)
}

func (d debugHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return debugHandler{d.Handler.WithAttrs(attrs)}
}

// in starts a request for a kind of thing in the namespace.
func (c *client) in(group *rest.RESTClient, verb, resource string) *rest.Request {
	return group.Verb(verb).Namespace(c.namespace).Resource(resource)
}

// remove deletes a thing and all that it owns, unless it has gone.
func (c *client) remove(ctx context.Context, group *rest.RESTClient, resource, name string) error {
	err := c.in(group, http.MethodDelete, resource).Name(name).Body(&metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return failure("delete "+resource+"/"+name, err)
}

// exec runs a program in a pod's container, until it or ctx ends.
func (c *client) exec(ctx context.Context, pod string, streams remotecommand.StreamOptions, args ...string) error {
	url := c.in(c.core, http.MethodPost, "pods").Name(pod).SubResource("exec").VersionedParams(&corev1.PodExecOptions{
		Container: mainContainer, Command: args, Stdin: streams.Stdin != nil, Stdout: true, Stderr: true}, c.parameters).URL()
	// The API server passes SPDY on as it is, and has to translate WebSockets. Some proxies know only those.
	spdy, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, url)
	if err != nil {
		return err
	}
	if err = spdy.StreamWithContext(ctx, streams); !httpstream.IsUpgradeFailure(err) {
		return err
	}
	socket, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, url.String())
	if err != nil {
		return err
	}
	return socket.StreamWithContext(ctx, streams)
}

// isTransient reports whether the API server could not be reached, or said to come back later. A certificate that is wrong stays so.
func isTransient(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial" || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsTimeout(err) ||
		apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err)
}

// An outage is a failure that matches [tier.ErrUnavailable].
type outage string

func (o outage) Error() string      { return string(o) }
func (outage) Is(target error) bool { return target == tier.ErrUnavailable }

// failure describes a request that failed.
func failure(what string, err error) error {
	said := fmt.Errorf("can't %s: %s", what, termsafe.Line(err.Error()))
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsForbidden(err) && strings.Contains(status.Status().Message, " cannot ") {
		return errhint.With(said, "berm's Helm chart has the roles that it needs.")
	} else if isTransient(err) {
		return outage(said.Error())
	}
	return said
}
