package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli/front"
	"github.com/berm-sandbox/berm/internal/companion"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
)

// RunOnServer is nil but in berm-service. An empty url is the default server's.
var RunOnServer func(f *front.TaskFlags, cmd *cobra.Command, url string, args []string) error

func runCommand() *cobra.Command {
	var f TaskFlags
	return front.RunCommand(&f.TaskFlags, f.runHere, func(cmd *cobra.Command, url string, args []string) error {
		if RunOnServer == nil {
			return Become(companion.Service)
		}
		return RunOnServer(&f.TaskFlags, cmd, url, args)
	})
}

func (f *TaskFlags) runHere(cmd *cobra.Command, args []string) error {
	o, err := f.Options(cmd, args)
	if err != nil {
		return err
	}
	var share func(*sandbox.Command)
	if c := openConsole(o.Policy); c != nil {
		defer c.close()
		o.Approve, share = c.approve, c.share
	}
	return f.Run(args, func(ctx context.Context) (*front.Place, error) {
		s, err := sandbox.Start(ctx, o)
		if err != nil {
			return nil, err
		}
		for _, weaker := range s.Plan().Weaker {
			Say("%s `berm doctor` has the remedy.", weaker)
		}
		for _, notice := range s.Plan().Notices() {
			Say("%s", notice)
		}
		return &front.Place{Copier: s.Copier, Limits: o.Policy.Limits, HostImage: s.Plan().Image == policy.HostImage, Close: s.Close, Share: share,
			Start: func(ctx context.Context, c sandbox.Command) (sandbox.Running, error) { return s.Start(ctx, c) }}, nil
	})
}
