package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// awaitWithEvents waits for a pod that never starts. Time runs out during the second request for its events.
func awaitWithEvents(t *testing.T, events string) error {
	ctx, giveUp := context.WithCancelCause(t.Context())
	defer giveUp(nil)
	var asked atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked.Swap(true) {
			giveUp(errors.New("too late"))
			<-r.Context().Done()
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "EventList", "items": [%s]}`, events)
	}))
	defer api.Close()
	config := t.TempDir() + "/config"
	testenv.Write(t, config, `{"current-context": "c", "clusters": [{"name": "c", "cluster": {"server": "`+api.URL+`"}}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}`)
	t.Setenv("KUBECONFIG", config)
	client, err := newClient("sandboxes", slog.New(slog.DiscardHandler))
	testenv.Check(t, err)
	return (&pod{new(watcher).track("p"), &Cluster{Config: Config{Pending: time.Hour}, client: client}, "p"}).awaitStart(ctx)
}

func TestALatePodSaysWhatItWasDoing(t *testing.T) {
	testenv.Refused(t, awaitWithEvents(t, `{"type": "Normal", "message": "Pulling image big", "lastTimestamp": "2020-01-01T00:00:09Z"},
		{"type": "Warning", "reason": "FailedCreatePodSandBox", "message": "once", "lastTimestamp": "2020-01-01T00:00:01Z"}`), "too late: Pulling image big")
}

func TestANodeThatKeepsFailingIsNotWaitedFor(t *testing.T) {
	testenv.Refused(t, awaitWithEvents(t, `{"type": "Warning", "message": "no DNS", "lastTimestamp": "2020-01-01T00:00:09Z"},
		{"type": "Warning", "reason": "FailedCreatePodSandBox", "count": 2, "message": "no runtime", "lastTimestamp": "2020-01-01T00:00:01Z"}`), "the node can't start the pod: no runtime")
}
