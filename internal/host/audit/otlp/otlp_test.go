package otlp

import (
	"compress/gzip"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	logspb "go.opentelemetry.io/proto/slim/otlp/logs/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A world is a state folder, and a collector that decodes with OTLP's own types.
type world struct {
	*testing.T
	Options
	env    map[string]string
	server *httptest.Server
	waits  []time.Duration
	said   string

	mu sync.Mutex
	// answers are given in turn, and then every request is accepted. A nil one accepts too.
	answers  []http.HandlerFunc
	last     *http.Request
	body     string
	requests int
	accepted []*logspb.LogRecord
}

func newWorld(t *testing.T) *world {
	store, err := audit.Open(t.TempDir())
	testenv.Check(t, err)
	w := &world{T: t}
	w.server = httptest.NewServer(w)
	t.Cleanup(w.server.Close)
	w.env = map[string]string{prefix + "ENDPOINT": w.server.URL}
	w.Options = Options{Store: store, Cursor: "test", RetryFor: time.Hour, Getenv: func(name string) string { return w.env[name] },
		Warn: func(format string, args ...any) { w.said += fmt.Sprintf(format+"\n", args...) }}
	return w
}

func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var err error
	if r.Header.Get("Content-Encoding") == "gzip" {
		if r.Body, err = gzip.NewReader(r.Body); err != nil {
			w.Error(err)
			return
		}
	}
	body, err := io.ReadAll(r.Body)
	var request collectorpb.ExportLogsServiceRequest
	unmarshal := map[string]func([]byte, proto.Message) error{"application/x-protobuf": proto.Unmarshal, "application/json": protojson.Unmarshal}
	if err == nil {
		err = unmarshal[r.Header.Get("Content-Type")](body, &request)
	}
	if err != nil || r.Method != http.MethodPost {
		w.Errorf("a bad %s: %v", r.Method, err)
		return
	}
	w.last, w.body, w.requests = r, string(body), w.requests+1
	var answer http.HandlerFunc
	if len(w.answers) > 0 {
		answer, w.answers = w.answers[0], w.answers[1:]
	}
	if answer != nil {
		answer(out, r)
	} else {
		w.accepted = append(w.accepted, request.ResourceLogs[0].ScopeLogs[0].LogRecords...)
	}
}

func answer(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-protobuf")
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// task leaves two more events than it is given.
func (w *world) task(events ...audit.Event) {
	l, err := w.Store.Begin(audit.Task{Tier: "gvisor"})
	testenv.Check(w.T, err)
	for _, e := range events {
		testenv.Check(w.T, l.Record(e))
	}
	testenv.Check(w.T, l.Seal())
}

// export notes its waits instead of waiting.
func (w *world) export(ctx context.Context) (int, error) {
	e := &exporter{Options: w.Options, sleep: func(ctx context.Context, d time.Duration) error {
		w.waits = append(w.waits, d)
		return ctx.Err()
	}}
	err := e.run(ctx)
	w.count() // orders what the collector wrote before what the test reads
	return e.sent, err
}

func (w *world) sends(want int) {
	w.Helper()
	if sent, err := w.export(w.Context()); sent != want || err != nil {
		w.Fatalf("sent %d with the error %v, want %d", sent, err, want)
	}
}

func (w *world) fails(reason string) {
	w.Helper()
	_, err := w.export(w.Context())
	testenv.Refused(w.T, err, reason)
}

func (w *world) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.accepted)
}

func (w *world) hasOnceEach(want int) {
	w.Helper()
	seen := map[string]bool{}
	for _, r := range w.accepted {
		seen[attribute(r, "log.record.uid").GetStringValue()] = true
	}
	if len(seen) != want || len(w.accepted) != want {
		w.Errorf("the collector has %d records, of which %d differ; want %d", len(w.accepted), len(seen), want)
	}
}

func TestExport(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	for name, test := range map[string]func(*world){
		"settings": testSettings, "outage": testOutage, "refusals": testRefusals, "answers": testAnswers, "follow": testFollow, "tls": testTLS,
	} {
		t.Run(name, func(t *testing.T) { test(newWorld(t)) })
	}
}

func testSettings(w *world) {
	w.task()
	w.env[prefix+"ENDPOINT"] += "/base/"
	w.env[prefix+"HEADERS"] = " Authorization = Basic%20a+b== ,x-team=1%2C2"
	w.env["OTEL_RESOURCE_ATTRIBUTES"] = "service.name=overridden,team=platform"
	w.env["OTEL_SERVICE_NAME"] = "agents"
	w.sends(2)
	if h := w.last.Header; w.last.URL.Path != "/base/v1/logs" || h.Get("Authorization") != "Basic a+b==" || h.Get("X-Team") != "1,2" ||
		!strings.Contains(w.body, "agents") || !strings.Contains(w.body, "platform") || strings.Contains(w.body, "overridden") {
		w.Errorf("got %v with %v and %q", w.last.URL, h, w.body)
	}
	w.sends(0)

	w.task()
	for name, value := range map[string]string{"ENDPOINT": w.server.URL, "HEADERS": "a=b", "PROTOCOL": "http/json", "COMPRESSION": "gzip"} {
		w.env[prefix+"LOGS_"+name] = value
	}
	w.sends(2)
	if h := w.last.Header; w.last.URL.Path != "/" || h.Get("Authorization") != "" || h.Get("Content-Encoding") != "gzip" ||
		!strings.Contains(strings.ReplaceAll(w.body, " ", ""), `"severityNumber":9`) {
		w.Errorf("got %v with %v and %s", w.last.URL, h, w.body)
	}

	w.Endpoint, w.Cursor = w.server.URL+"/flag", "second"
	w.DryRun = func([]byte) error { return nil }
	w.sends(4)
	w.DryRun = nil
	if w.sends(4); w.last.URL.Path != "/flag/v1/logs" || w.requests != 3 {
		w.Errorf("request %d went to %v", w.requests, w.last.URL)
	}
}

func testOutage(w *world) {
	w.task(slices.Repeat([]audit.Event{audit.Signal{}}, 2*batchRecords)...)
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	w.answers = []http.HandlerFunc{nil, answer(502, ""), hangUp, answer(504, ""), answer(429, "", "Retry-After", "90"), answer(503, "", "Retry-After", "3599")}
	w.fails("gave up")
	w.hasOnceEach(batchRecords)
	if len(w.waits) != 4 || w.waits[3] != 90*time.Second {
		w.Fatalf("waited %v", w.waits)
	}
	for i, wait := range w.waits[:3] {
		if usual := firstBackoff << i; wait < usual/2 || wait > usual*3/2 {
			w.Errorf("waited %v", w.waits)
		}
	}
	w.answers = []http.HandlerFunc{answer(503, "")}
	w.sends(batchRecords + 2)
	w.hasOnceEach(2*batchRecords + 2)

	w.task()
	w.server.Close()
	w.fails("connection refused")
	if longest := slices.Max(w.waits[5:]); longest > lastBackoff*3/2 || !strings.Contains(w.said, "is back") {
		w.Errorf("waited up to %v, and said %s", longest, w.said)
	}
}

func testRefusals(w *world) {
	w.task()
	for reason, refusal := range map[string]http.HandlerFunc{
		`400 Bad Request: no\x1b`: answer(400, "\x08\x03\x12\x03no\x1b"), // a google.rpc.Status
		prefix + "HEADERS":        answer(401, ""),
		"500":                     answer(500, ""),
		"Redirects":               answer(307, "", "Location", "/elsewhere"),
		"isn't OTLP (text/html)":  answer(200, "<p>Log in", "Content-Type", "text/html"),
		"(application/json)":      answer(200, `{"error": "no such tenant"}`, "Content-Type", "application/json"),
	} {
		w.answers, w.requests = []http.HandlerFunc{refusal}, 0
		if w.fails(reason); w.requests != 1 {
			w.Errorf("%s: %d requests", reason, w.requests)
		}
	}
	w.answers = []http.HandlerFunc{answer(200, `{"errors": false, "took": 1}`, "Content-Type", "application/json")}
	w.sends(2)

	held, err := w.Store.Bookmark(w.Cursor)
	testenv.Check(w.T, errors.Join(err, held.Hold()))
	defer held.Close()
	w.task()
	w.fails("another export")
	w.DryRun, w.Filter.Since = func([]byte) error { return nil }, time.Unix(1, 0)
	if w.sends(2); !strings.Contains(w.said, "sends none again") {
		w.Errorf("said %s", w.said)
	}
}

func testAnswers(w *world) {
	w.task(audit.Signal{}, audit.Signal{})
	w.answers = []http.HandlerFunc{answer(413, ""), nil, answer(413, "")}
	w.sends(4)
	w.hasOnceEach(4)

	w.task()
	partial, err := proto.Marshal(&collectorpb.ExportLogsServiceResponse{PartialSuccess: &collectorpb.ExportLogsPartialSuccess{RejectedLogRecords: 1, ErrorMessage: "too old"}})
	testenv.Check(w.T, err)
	w.answers = []http.HandlerFunc{answer(200, string(partial))}
	w.sends(1)
	w.sends(0)

	w.task()
	_, err = w.Store.Prune(audit.PruneOptions{Before: time.Now().Add(time.Hour)})
	testenv.Check(w.T, err)
	if w.sends(0); !strings.Contains(w.said, "rejected 1 of 2 events for good: too old") || !strings.Contains(w.said, "before they could be exported: 1") {
		w.Errorf("said %s", w.said)
	}
}

// The stop comes while a request is under way, which must still count.
func testFollow(w *world) {
	ctx, stop := context.WithCancel(w.Context())
	w.Follow, w.Filter.Types = true, []string{"seal"}
	w.answers = []http.HandlerFunc{nil, func(http.ResponseWriter, *http.Request) { stop() }}
	done := make(chan error)
	go func() {
		_, err := w.export(ctx)
		done <- err
	}()
	w.task()
	testenv.Eventually(w.T, "the first task's seal", func() bool { return w.count() == 1 })
	w.task()
	if err := <-done; !errors.Is(err, context.Canceled) {
		w.Fatal(err)
	}
	w.Follow = false
	w.sends(0)
}

func testTLS(w *world) {
	w.task()
	server := httptest.NewUnstartedServer(w)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	w.Endpoint = server.URL
	w.fails(prefix + "CERTIFICATE")
	w.env[prefix+"CERTIFICATE"] = w.TempDir() + "/ca.pem"
	testenv.Write(w.T, w.env[prefix+"CERTIFICATE"], string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	if w.sends(2); len(w.waits) > 0 {
		w.Errorf("an unknown CA was tried again, after %v", w.waits)
	}
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	for setting, reason := range map[string]string{
		"ENDPOINT=": "berm assumes none", "ENDPOINT=hunter2:4318": "http://", "LOGS_ENDPOINT=https://a:hunter2@b.example": "password",
		"HEADERS=a=b,hunter2": "item 2", "HEADERS=a=hunter2%": "item 1", "HEADERS=a=hunter2%0A": "doesn't allow", "PROTOCOL=grpc": "only http/protobuf",
		"COMPRESSION=zstd": "gzip or none", "TIMEOUT=10s": "milliseconds", "CERTIFICATE=otlp.go": "no certificate", "CLIENT_KEY=x": "set together",
	} {
		name, value, _ := strings.Cut(setting, "=")
		env := map[string]string{prefix + "ENDPOINT": "http://collector.example"}
		env[prefix+name] = value
		_, err := newClient("", func(name string) string { return env[name] })
		if testenv.Refused(t, err, reason); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%s: the error has the credential: %v", setting, err)
		}
	}
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"7": 7 * time.Second, "Sun, 01 Mar 2026 00:02:00 GMT": 2 * time.Minute, "Sat, 28 Feb 2026 00:00:00 GMT": 0, "-1": 0, "999999": maxRetryAfter,
	} {
		if got := retryAfter(value, now); got != want {
			t.Errorf("%q gave %v", value, got)
		}
	}
}
