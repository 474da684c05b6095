package served

import (
	"context"
	"os"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/otlp"
)

// ExportAudit is for [cli.ExportAudit].
func ExportAudit(ctx context.Context, e cli.Export) (int, error) {
	o := otlp.Options{Store: e.Store, Filter: e.Filter, Cursor: e.Cursor, Follow: e.Follow, Details: e.Details, Content: e.Content,
		Endpoint: e.Endpoint, Getenv: os.Getenv, RetryFor: e.RetryFor, Warn: cli.Say}
	if e.DryRun {
		o.DryRun = func(request []byte) error { return cli.WriteSafeJSON(os.Stdout, request) }
	}
	return otlp.Export(ctx, o)
}
