package serve

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

const retentionFlag = "audit-retention"

func (s *serve) retentionFlags(cmd *cobra.Command) {
	cmd.Flags().String(retentionFlag, "", "prune the records of sandboxes that ended more than this `AGE` ago, such as 30d (default: keep them all)")
}

func (s *serve) configureRetention(cmd *cobra.Command) (err error) {
	if flag := cmd.Flags().Lookup(retentionFlag); flag.Changed {
		if s.retention, err = local.ParseAge("--"+retentionFlag, flag.Value.String()); err == nil && s.retention < time.Second {
			err = errors.New("--" + retentionFlag + " must be at least 1s; leave it out to keep every record")
		}
	}
	return err
}

// startPruning prunes now and then from time to time, if there is a retention, until stop is called.
// stop doesn't wait for a pruning, as one that is cut short is finished by the next.
func (s *serve) startPruning() (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for s.retention > 0 && ctx.Err() == nil {
			report, err := prune(s.Home, s.DB, audit.PruneOptions{Before: time.Now().Add(-s.retention)})
			if len(report.Removed) > 0 {
				s.Log.Info("pruned old records", "records", len(report.Removed), "bytes", report.Bytes)
			}
			if len(report.Refused) > 0 {
				s.Log.Warn("old records were kept because they don't verify; see `berm audit verify`", "records", len(report.Refused))
			}
			if err != nil && ctx.Err() == nil {
				s.Log.Error("can't prune old records", "error", err)
			}
			select {
			case <-time.After(min(s.retention, time.Hour)):
			case <-ctx.Done():
			}
		}
	}()
	return stop
}

// pruneAudit prunes a state folder that a server has used.
func pruneAudit(home string, opts audit.PruneOptions) (*audit.PruneReport, error) {
	db, dbErr := tenant.Open(home)
	if dbErr == nil { // else the records go first, as the disk may be full, and the next pruning removes their rows
		defer db.Close()
	} else {
		db = nil
	}
	report, err := prune(home, db, opts)
	return report, cmp.Or(err, dbErr)
}

// prune removes records and, unless db is nil, their rows. There is always a report.
func prune(home string, db *tenant.DB, opts audit.PruneOptions) (*audit.PruneReport, error) {
	store, err := audit.Open(home)
	if err != nil {
		return new(audit.PruneReport), err
	}
	opts.Keep = func() ([]string, error) { return fleet.PausedRecords(home) }
	report, err := store.Prune(opts)
	if db != nil && !opts.DryRun {
		err = errors.Join(err, db.ForgetRecords(report.Gone))
	}
	return report, err
}
