package serve

import (
	"context"
	"os"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/host/audit/otlp"
)

// exportAudit is for [local.Service.ExportAudit].
func exportAudit(ctx context.Context, e local.Export) (int, error) {
	o := otlp.Options{Store: e.Store, Filter: e.Filter, Cursor: e.Cursor, Follow: e.Follow, Details: e.Details, Content: e.Content,
		Endpoint: e.Endpoint, Getenv: os.Getenv, RetryFor: e.RetryFor, Warn: cli.Say}
	if e.DryRun {
		o.DryRun = func(request []byte) error { return local.WriteSafeJSON(os.Stdout, request) }
	}
	return otlp.Export(ctx, o)
}
