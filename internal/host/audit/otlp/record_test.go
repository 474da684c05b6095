package otlp

import (
	"slices"
	"strings"
	"testing"

	commonpb "go.opentelemetry.io/proto/slim/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/slim/otlp/logs/v1"
	"google.golang.org/protobuf/proto"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func attribute(r *logspb.LogRecord, key string) *commonpb.AnyValue {
	for _, a := range r.Attributes {
		if a.Key == key {
			return a.Value
		}
	}
	return nil
}

type laterEvent struct {
	Host string `json:"host"`
}

func (laterEvent) Type() string { return "later" }

// records gives those of a task that has the events and a stream of output, as a collector would decode them.
func records(t *testing.T, o Options, task audit.Task, output string, events ...audit.Event) (list []*logspb.LogRecord) {
	var err error
	o.Store, err = audit.Open(t.TempDir())
	testenv.Check(t, err)
	l, err := o.Store.Begin(task)
	testenv.Check(t, err)
	capture := l.Capture()
	_, err = capture.Write([]byte(output))
	testenv.Check(t, err)
	content, err := capture.Close()
	testenv.Check(t, err)
	for _, e := range append(events, audit.Stream{Name: "stdout", Content: content}) {
		testenv.Check(t, l.Record(e))
	}
	testenv.Check(t, l.Seal())
	follower, err := o.Store.Follow(audit.Filter{})
	testenv.Check(t, err)
	testenv.Check(t, follower.Read(func(news audit.Update) error {
		data, err := proto.Marshal((&exporter{Options: o}).record(news))
		testenv.Check(t, err)
		list = append(list, &logspb.LogRecord{})
		return proto.Unmarshal(data, list[len(list)-1])
	}))
	return list
}

func TestOnlyWhatWasAskedForIsSent(t *testing.T) {
	t.Parallel()
	const s = "hunter2"
	attempt := netevent.Attempt{Kind: "request", Path: s, Query: s, Proxy: s, Rule: s, Reason: s}
	events := []audit.Event{audit.Command{Argv: []string{s + "\xff"}, Dir: s}, audit.Code{Text: s}, audit.Limit{Message: s}, audit.Exit{Message: s},
		audit.Copy{From: s, To: s}, audit.File{Direction: "in", Path: s, Target: s, Skipped: s, Content: audit.Content{SHA256: s}}, audit.Failure{Message: s},
		audit.End{Reason: s}, attempt, netevent.Repeats{Attempt: attempt}, netevent.Response{Error: s}, audit.Change{Path: s, To: s}, laterEvent{s}}
	for _, c := range []struct {
		Options
		want int
	}{{Options{}, 0}, {Options{Details: true}, len(events) + 1}, {Options{Content: true}, len(events) + 2}} {
		list := records(t, c.Options, audit.Task{Policy: s, Plan: s, Mounts: []string{s}}, s, events...)
		if got := slices.DeleteFunc(list, func(r *logspb.LogRecord) bool { return !strings.Contains(r.String(), s) }); len(got) != c.want {
			t.Errorf("with details %v and content %v, it is in %d records, want %d: %v", c.Details, c.Content, len(got), c.want, got)
		}
	}
}

func TestARecord(t *testing.T) {
	t.Parallel()
	list := records(t, Options{}, audit.Task{Tier: "gvisor"}, "", audit.Owner{Tenant: "acme"},
		netevent.Attempt{Kind: "request", Method: "POST", Host: "example.org", Port: 443, Charges: []netevent.Charge{{Action: "refund", USD: "0.5"}}}, audit.Failure{})
	r := list[2]
	charge := attribute(r, "berm.event.charges").GetArrayValue().GetValues()[0].GetKvlistValue().GetValues()
	if r.EventName != "berm.request" || r.Body.GetStringValue() != "denied request POST example.org" || r.TimeUnixNano == 0 || r.TimeUnixNano > r.ObservedTimeUnixNano ||
		attribute(r, "berm.tier").GetStringValue() != "gvisor" || attribute(r, "berm.tenant").GetStringValue() != "acme" ||
		attribute(r, "berm.event.port").GetIntValue() != 443 || charge[1].Value.GetDoubleValue() != 0.5 {
		t.Errorf("got %v", r)
	}
	if got := []logspb.SeverityNumber{list[1].SeverityNumber, r.SeverityNumber, list[3].SeverityNumber}; !slices.Equal(got, []logspb.SeverityNumber{9, 13, 17}) {
		t.Errorf("the severities are %v", got)
	}

	for want, news := range map[string]audit.Update{"berm.damaged": {Entry: audit.Entry{Type: "\xff", Line: []byte("{\xff")}}, "berm.interrupted": {Lost: audit.Interrupted}} {
		news.Tier = "\xff"
		r := (&exporter{}).record(news)
		if _, err := proto.Marshal(r); err != nil || r.EventName != want {
			t.Errorf("got %v and %v, want a %s", r, err, want)
		}
	}
}

func TestARecordIsBounded(t *testing.T) {
	t.Parallel()
	long := "a" + strings.Repeat("é", maxValue)
	list := records(t, Options{Content: true}, audit.Task{}, long, audit.Command{Argv: slices.Repeat([]string{long}, 8)}, audit.Command{Argv: make([]string, 100_000)})
	for _, r := range list[1:4] {
		if size := proto.Size(r); size > maxRecord+1024 || !attribute(r, "berm.truncated").GetBoolValue() {
			t.Errorf("a %s has %d bytes, or doesn't say that it was cut", r.EventName, size)
		}
	}
	if got := attribute(list[3], "berm.content").GetStringValue(); got != long[:maxValue-1] {
		t.Errorf("got %d bytes of text", len(got))
	}
	if got := attribute(records(t, Options{Content: true}, audit.Task{}, "\xff")[1], "berm.content"); string(got.GetBytesValue()) != "\xff" {
		t.Errorf("got %v", got)
	}
}
