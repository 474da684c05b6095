package local

import (
	"context"
	"errors"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

// An Export is what `berm audit export` was asked for.
type Export struct {
	Store            *audit.Store
	Filter           audit.Filter
	Endpoint, Cursor string
	Follow, DryRun   bool
	Details, Content bool
	RetryFor         time.Duration
}

func auditExportCommand(service *Service) *cobra.Command {
	var e Export
	var filter auditFilter
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Send events to an OpenTelemetry collector",
		Long: `Send the events that have not been sent yet to a collector, as OTLP logs over HTTP.
A cursor in the state folder saves the position, so a restart or an outage loses nothing.

The collector is --endpoint, or is named by OTEL_EXPORTER_OTLP_ENDPOINT. There is no
default. The other OTEL_EXPORTER_OTLP_* variables apply: HEADERS, TIMEOUT, COMPRESSION,
PROTOCOL, CERTIFICATE, CLIENT_CERTIFICATE and CLIENT_KEY.

Arguments, code, paths, queries, messages, files and output may hold credentials, so
they stay on this host unless --details or --content is given.`,
		Example: `  berm audit export --dry-run --since 1h
  berm audit export --endpoint http://127.0.0.1:4318
  OTEL_EXPORTER_OTLP_ENDPOINT=https://otel.example.org berm audit export --follow`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	fl := cmd.Flags()
	fl.StringVar(&e.Endpoint, "endpoint", "", "the collector's base `URL`, to which /v1/logs is added")
	fl.BoolVarP(&e.Follow, "follow", "f", false, "keep sending events as they are recorded")
	fl.StringVar(&e.Cursor, "cursor", "default", "save the export position under this `NAME`; each collector needs its own")
	fl.BoolVar(&e.Details, "details", false, "also send arguments, code, paths, queries, messages, hashes and policies")
	fl.BoolVar(&e.Content, "content", false, "send the details, and the first 64 KiB of each kept file and stream")
	fl.BoolVar(&e.DryRun, "dry-run", false, "print what would be sent, as OTLP's JSON, and leave the cursor where it is")
	fl.DurationVar(&e.RetryFor, "retry-for", 0, "give up after an outage of this `TIME` (default 1m, and never with --follow)")
	filter.register(cmd, "status", "until", "host", "grep")
	cmd.RunE = auditRun(func(c *auditCall) (err error) {
		if e.Filter, err = filter.parse(); err != nil {
			return err
		}
		switch {
		case fl.Changed("endpoint") && e.Endpoint == "":
			return errors.New("--endpoint was given an empty value")
		case fl.Changed("retry-for") && e.RetryFor <= 0:
			return errors.New("--retry-for must be above 0")
		case service == nil:
			return ExecProgram(binaries.Service)
		case e.RetryFor == 0 && !e.Follow:
			e.RetryFor = time.Minute
		}
		return c.export(service, e)
	})
	return cmd
}

func (c *auditCall) export(service *Service, e Export) error {
	ctx, stop := signal.NotifyContext(c.ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal doesn't wait for the collector's answer
	e.Store = c.store
	sent, err := service.ExportAudit(ctx, e)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		if err = nil; !e.Follow {
			err = errors.New("stopped; the next export goes on from here")
		}
	}
	switch {
	case err != nil && sent == 0:
	case e.DryRun:
		c.warnf("would send %s", auditCount(sent, "event"))
	default:
		c.warnf("sent %s", auditCount(sent, "event"))
	}
	return err
}
