package local

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

func auditPruneCommand(service *Service) *cobra.Command {
	var olderThan string
	var opts audit.PruneOptions
	cmd := &cobra.Command{
		Use:   "prune --older-than AGE",
		Short: "Remove old records",
		Long: `Remove the records whose last event is older than AGE, and the content that no
other record refers to. The ledger keeps a signed note of each removal.

The records of a sandbox that is running or paused are never pruned. A record that
does not verify stays, and the exit status is 1.`,
		Example: `  berm audit prune --older-than 30d --dry-run
  berm audit prune --older-than 12h`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: auditRun(func(c *auditCall) error {
			age, err := ParseAge("--older-than", olderThan)
			if err != nil {
				return err
			}
			opts.Before = time.Now().Add(-age)
			return c.prune(service, opts)
		}),
	}
	cmd.Flags().StringVar(&olderThan, "older-than", "", "the retention time, an `AGE` such as 30d, 2w or 12h")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "say what would be removed, and remove nothing")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "also prune tampered records; the ledger will say that they were")
	return cmd
}

// ParseAge reads a flag's value. It guesses nothing, since what it prunes is gone: whoever writes
// 30 or 1M hardly means seconds or a minute.
func ParseAge(flag, text string) (time.Duration, error) {
	const day = 24 * time.Hour
	rest := strings.ReplaceAll(text, " ", "")
	ok := rest != "" && !strings.Contains(rest, "-")
	var age float64
	for _, unit := range []struct {
		letter string
		length time.Duration
	}{{"w", 7 * day}, {"d", day}} {
		if number, after, found := strings.Cut(rest, unit.letter); found {
			n, err := strconv.ParseFloat(number, 64)
			age, rest, ok = age+n*float64(unit.length), after, ok && err == nil
		}
	}
	if rest != "" {
		d, err := time.ParseDuration(rest)
		age, ok = age+float64(d), ok && err == nil
	}
	if ok && age < math.MaxInt64 {
		return time.Duration(age), nil
	}
	return 0, errhint.With(fmt.Errorf("%s needs a time with its unit, not '%s'", flag, termsafe.Line(text)), "For example: "+flag+" 30d")
}

func (c *auditCall) prune(service *Service, opts audit.PruneOptions) error {
	home, err := audit.DefaultHome()
	if err != nil {
		return err
	}
	var report *audit.PruneReport
	if _, err = os.Stat(filepath.Join(home, "server.db")); err != nil {
		report, err = c.store.Prune(opts)
	} else if service == nil {
		return ExecProgram(binaries.Service)
	} else {
		report, err = service.PruneAudit(home, opts)
	}
	if err != nil && len(report.Removed) == 0 {
		return err
	}
	for _, f := range report.Removed {
		if opts.DryRun || !f.OK() {
			c.printFinding(f)
		}
	}
	verb := "Removed"
	if opts.DryRun {
		verb = "Would remove"
	}
	c.printf("%s %s and %s (%s).\n", verb, auditCount(len(report.Removed), "record"),
		auditCount(report.Items, "kept item"), auditSize(report.Bytes))
	for _, f := range report.Refused {
		c.warnf("kept %s, which is %s", f.ID, auditVerdict(f))
	}
	if err == nil && len(report.Refused) > 0 {
		err = errhint.With(fmt.Errorf("%s did not verify, and pruning would hide that", auditCount(len(report.Refused), "old record")),
			"Once you know why, --force prunes tampered records, and the ledger says that they were.")
	}
	return err
}
