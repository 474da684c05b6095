package otlp

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	collectorpb "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	logspb "go.opentelemetry.io/proto/slim/otlp/logs/v1"

	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// The wait between tries doubles from the first of these to the second, and each is spread by half either way.
const (
	firstBackoff = time.Second
	lastBackoff  = 30 * time.Second
)

// deliver returns nil once the collector has answered for all the records. Where
// an SDK would drop them and go on, it fails, and so leaves them past the cursor.
func (e *exporter) deliver(ctx context.Context, records []*logspb.LogRecord) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if e.DryRun != nil {
		text, err := jsonEncoding.marshal(e.request(records))
		if e.sent += len(records); err != nil {
			return err
		}
		return e.DryRun(text)
	}
	body, err := e.client.encode(e.request(records))
	if err != nil {
		return err
	}
	partial, err := e.retry(ctx, body)
	if f, ok := errors.AsType[*failure](err); ok && f.status == http.StatusRequestEntityTooLarge && len(records) > 1 {
		if err := e.deliver(ctx, records[:len(records)/2]); err != nil {
			return err
		}
		return e.deliver(ctx, records[len(records)/2:])
	} else if ok {
		return errhint.With(err, f.remedy, "No event is lost: the next export goes on from here.")
	} else if err != nil {
		return err
	}
	// The specification forbids trying these again, and the collector doesn't say which they were.
	rejected := int(min(max(partial.GetRejectedLogRecords(), 0), int64(len(records))))
	if e.sent += len(records) - rejected; rejected > 0 {
		e.Warn("the collector rejected %d of %d events for good: %s", rejected, len(records), quote(partial.GetErrorMessage()))
	} else if partial.GetErrorMessage() != "" {
		e.Warn("the collector says: %s", quote(partial.GetErrorMessage()))
	}
	return nil
}

func (e *exporter) retry(ctx context.Context, body []byte) (*collectorpb.ExportLogsPartialSuccess, error) {
	var outage time.Duration
	for tries, backoff := 0, firstBackoff; ; tries, backoff = tries+1, min(2*backoff, lastBackoff) {
		began := time.Now()
		// A request that is under way is seen through, or its events would be sent again after a restart.
		partial, err := e.client.post(context.WithoutCancel(ctx), body)
		f, failed := errors.AsType[*failure](err)
		if !failed || !f.transient {
			if err == nil && tries > 0 {
				e.Warn("the collector is back")
			}
			return partial, err
		}
		wait := max(f.retryAfter, backoff/2+rand.N(backoff))
		if outage += time.Since(began) + wait; e.RetryFor > 0 && outage > e.RetryFor {
			return nil, fmt.Errorf("gave up, as the outage would pass %s: %w", e.RetryFor, err)
		}
		if tries == 0 {
			e.Warn("%v; trying again", err)
		}
		if err := e.sleep(ctx, wait); err != nil {
			return nil, err
		}
	}
}
