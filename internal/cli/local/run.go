package local

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
)

func runCommand(service *Service) *cobra.Command {
	var f TaskFlags
	return cli.RunCommand(&f.TaskFlags, f.runHere, func(cmd *cobra.Command, url string, args []string) error {
		if service == nil {
			return ExecProgram(binaries.Service)
		}
		return service.RunOnServer(&f.TaskFlags, cmd, url, args)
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
	return f.Run(args, func(ctx context.Context) (*cli.Sandbox, error) {
		s, err := sandbox.Start(ctx, o)
		if err != nil {
			return nil, err
		}
		for _, weaker := range s.Plan().Weaker {
			cli.Say("%s `berm doctor` has the remedy.", weaker)
		}
		for _, notice := range s.Plan().Notices() {
			cli.Say("%s", notice)
		}
		return &cli.Sandbox{Copier: s.Copier, Limits: o.Policy.Limits, HostImage: s.Plan().Image == policy.HostImage, Close: s.Close, Share: share,
			Start: func(ctx context.Context, c sandbox.Command) (sandbox.Running, error) { return s.Start(ctx, c) }}, nil
	})
}
