// Package otlp sends the audit record to an OpenTelemetry collector, as logs over
// OTLP/HTTP.
//
// The record on the disk is the queue: one batch is in memory at a time, and the
// cursor moves only when the collector has accepted it. Only a kill between those
// two, or an answer that is lost, repeats events.
//
// It trusts the operator's settings. It trusts neither the logs nor the
// collector, and bounds what it takes from both.
package otlp

import (
	"context"
	"errors"
	"time"

	collectorpb "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	commonpb "go.opentelemetry.io/proto/slim/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/slim/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/berm-sandbox/berm/internal/base/version"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

// Options say what to export, and where to.
type Options struct {
	Store  *audit.Store
	Filter audit.Filter
	// Cursor names the [audit.Bookmark].
	Cursor string
	Follow bool
	// Details adds the fields that may hold a credential. Content adds those, and kept bytes.
	Details, Content bool

	// Endpoint is a base URL, which overrides those in the variables.
	Endpoint string
	// Getenv gives the standard OTEL_ variables.
	Getenv func(string) string
	// RetryFor is how long an outage may last; 0 is for ever.
	RetryFor time.Duration
	// DryRun, if set, gets each request as JSON. Nothing is sent then, and the cursor stays.
	DryRun func(request []byte) error
	// Warn is told of outages and losses.
	Warn func(format string, args ...any)
}

const (
	// A batch is sent when it reaches either of these.
	batchRecords = 512
	batchBytes   = 1 << 20
	// linger is the least time between a follower's looks, and so between its small batches.
	linger = time.Second
)

type exporter struct {
	Options
	client   *client
	resource *resourcepb.Resource
	bookmark *audit.Bookmark
	follower *audit.Follower
	// sleep is all the waiting that is done, but for news.
	sleep func(context.Context, time.Duration) error

	batch         []*logspb.LogRecord
	size          int
	sent, missing int
}

// Export sends what lies past the cursor, and if it is to follow, goes on until
// ctx ends. It returns how many events were accepted, also after an error.
func Export(ctx context.Context, o Options) (int, error) {
	e := &exporter{Options: o, sleep: sleep}
	err := e.run(ctx)
	return e.sent, err
}

func (e *exporter) run(ctx context.Context) (err error) {
	if e.resource, err = newResource(e.Getenv); err != nil {
		return err
	}
	if e.DryRun == nil {
		if e.client, err = newClient(e.Endpoint, e.Getenv); err != nil {
			return err
		}
		defer e.client.http.CloseIdleConnections()
	}
	if e.bookmark, err = e.Store.Bookmark(e.Cursor); err != nil {
		return err
	} else if e.DryRun == nil {
		if err := e.bookmark.Hold(); err != nil {
			return err
		}
		defer e.bookmark.Close()
	}
	if e.follower, err = e.bookmark.Follow(e.Filter); err != nil {
		return err
	}
	defer e.follower.Close()
	if e.bookmark.WasSaved() && !e.Filter.Since.IsZero() {
		e.Warn("the cursor %s goes on from its place: --since can pass over events, and sends none again", e.Cursor)
	}
	for {
		if err := e.catchUp(ctx); err != nil || !e.Follow {
			return err
		}
		if err := errors.Join(e.sleep(ctx, linger), e.follower.Wait(ctx)); err != nil {
			return err
		}
	}
}

func (e *exporter) catchUp(ctx context.Context) error {
	err := e.follower.Read(func(news audit.Update) error {
		if news.Lost == audit.Pruned {
			e.missing++
			return ctx.Err()
		}
		record := e.record(news)
		e.batch, e.size = append(e.batch, record), e.size+proto.Size(record)
		if len(e.batch) < batchRecords && e.size < batchBytes {
			return nil
		}
		return e.flush(ctx)
	})
	if err == nil {
		err = e.flush(ctx)
	}
	if e.missing > 0 {
		e.Warn("logs that were pruned or deleted before they could be exported: %d", e.missing)
		e.missing = 0
	}
	return err
}

func (e *exporter) flush(ctx context.Context) error {
	if len(e.batch) > 0 {
		if err := e.deliver(ctx, e.batch); err != nil {
			return err
		}
	}
	if e.batch, e.size = nil, 0; e.DryRun != nil {
		return nil
	}
	return e.bookmark.Save(e.follower)
}

func (e *exporter) request(records []*logspb.LogRecord) *collectorpb.ExportLogsServiceRequest {
	return &collectorpb.ExportLogsServiceRequest{ResourceLogs: []*logspb.ResourceLogs{{
		Resource: e.resource,
		ScopeLogs: []*logspb.ScopeLogs{{
			Scope:      &commonpb.InstrumentationScope{Name: "berm.audit", Version: version.String()},
			LogRecords: records,
		}},
	}}}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
