package serve

import (
	"cmp"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/verify"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

func verifyCommand() *cobra.Command {
	var tier string
	var asJSON, sealed bool
	cmd := &cobra.Command{
		Use: "verify",
		Long: `Show what sandboxes contain on this host. From inside each available tier, a probe
makes harmless attempts on canary files, processes and servers, which berm makes
in a network namespace with no route out.

The exit status is 1 if a check fails. One that this host or account can't run is
skipped, with the reason. To check the record instead, see ` + "`berm audit verify`.",
		Example: "  berm verify\n  berm verify --tier gvisor --json",
		Args:    cli.ArgsOrUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			only, err := plan.ParseTier(tier)
			if err = cmp.Or(cli.RequireNonEmpty(cmd, "tier"), err); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			if sealed {
				return verify.RunIsolated(ctx, only, cmd.OutOrStdout())
			}
			report, err := verify.Run(ctx, verify.Options{
				Tier:     only,
				Inside:   func(t plan.Tier) []string { return []string{"verify", "--sealed", "--tier", string(t)} },
				Starting: func(t plan.Tier) { cli.Say("checking the %s tier", t) },
			})
			if err != nil {
				return err
			}
			if asJSON {
				err = cli.WriteJSON(cmd.OutOrStdout(), report)
			} else {
				err = report.WriteText(cmd.OutOrStdout())
			}
			if err == nil && !report.OK {
				err = fmt.Errorf("%d of the checks failed", report.Failures())
			}
			return err
		},
	}
	cmd.Flags().StringVar(&tier, "tier", "", "check only this `TIER`: wasm, container, gvisor or microvm")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().BoolVar(&sealed, "sealed", false, "")
	cmd.Flags().Lookup("sealed").Hidden = true
	return cmd
}
