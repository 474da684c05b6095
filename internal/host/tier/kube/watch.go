package kube

import (
	"context"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// A watcher passes one stream of changes on to the server's pods.
type watcher struct {
	sync.Map
	// all has every pod with the server's label.
	all cache.Store
}

// A state is the last that was heard of a pod.
type state struct {
	corev1.PodStatus
	node           string
	deleting, gone bool
}

type tracked struct {
	mu      sync.Mutex
	state   state
	changed chan struct{} // closed at the next change
}

// watch returns when the watcher is up to date. It then runs until life ends.
func (c *Cluster) watch(ctx, life context.Context) error {
	// An informer would keep trying for ever, and only log why.
	if err := c.in(c.core, http.MethodGet, "pods").Param("limit", "1").Do(ctx).Error(); err != nil {
		return failure("list pods", err)
	}
	c.pods = new(watcher)
	var informer cache.Controller
	c.pods.all, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(c.core, "pods", c.Namespace, func(o *metav1.ListOptions) { o.LabelSelector = c.selector() }),
		ObjectType:    new(corev1.Pod),
		Transform: func(item any) (any, error) {
			if p, ok := item.(*corev1.Pod); ok { // most of its memory
				p.ManagedFields, p.Spec = nil, corev1.PodSpec{NodeName: p.Spec.NodeName}
			}
			return item, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(item any) { c.pods.handleEvent(item, false) },
			UpdateFunc: func(_, item any) { c.pods.handleEvent(item, false) },
			DeleteFunc: func(item any) { c.pods.handleEvent(item, true) },
		},
	})
	c.work.Go(func() { informer.RunWithContext(life) })
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return context.Cause(ctx)
}

// removeStrays deletes the pods that nothing tracks, such as those whose deletion fell in an outage.
func (c *Cluster) removeStrays(ctx context.Context) error {
	for _, item := range c.pods.all.List() {
		p := item.(*corev1.Pod)
		if _, tracked := c.pods.Load(p.Name); !tracked && p.DeletionTimestamp == nil {
			if err := c.remove(ctx, c.core, "pods", p.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watcher) handleEvent(item any, gone bool) {
	if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
		item = missed.Obj
	}
	p, ok := item.(*corev1.Pod)
	if !ok {
		return
	}
	if found, ok := w.Load(p.Name); ok {
		t := found.(*tracked)
		t.mu.Lock()
		defer t.mu.Unlock()
		close(t.changed)
		t.state, t.changed = state{p.Status, p.Spec.NodeName, p.DeletionTimestamp != nil, gone}, make(chan struct{})
	}
}

// track must be called before the pod is made.
func (w *watcher) track(name string) *tracked {
	t := &tracked{changed: make(chan struct{})}
	w.Store(name, t)
	return t
}

func (t *tracked) now() (state, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state, t.changed
}

// await returns the first state that is done, or the last, if ctx ends.
func (t *tracked) await(ctx context.Context, done func(state) bool) state {
	for {
		s, changed := t.now()
		if done(s) {
			return s
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return s
		}
	}
}
