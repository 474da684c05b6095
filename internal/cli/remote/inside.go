package remote

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/api/command"
	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/policy"
)

func (find HostFinder) execCommand() *cobra.Command {
	r := server{find: find}
	var f cli.TaskFlags
	var c command.Command
	cmd := &cobra.Command{
		Use: "exec [flags] ID [--] COMMAND [ARG...]",
		Long: `Run a command in a sandbox on the server. Streams, signals, --json and the exit
status are as for berm run. Files and background processes stay for the next one.`,
		Example: `  berm exec $id -- python3 -c 'print(6 * 7)'
  berm exec -t $id bash`,
		Args: cli.ArgsOrUsage(cobra.MinimumNArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			// Flags may follow the id too.
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return errhint.With(err, "See `berm exec --help`.")
			}
			c.Args = cmd.Flags().Args()
			if err := cli.ParseFlag(cmd, "timeout", (*policy.Duration)(&c.Timeout), cli.Positive(policy.ParseDuration)); err != nil {
				return err
			}
			s, err := r.open(cmd, args[0], Agent)
			if err != nil {
				return err
			}
			if most := s.Limits.Timeout; c.Timeout > time.Duration(most) {
				cli.Say("the sandbox's own limit of %s comes before --timeout", most)
			}
			return f.Exec(c, func(ctx context.Context, c command.Command) (command.Running, error) { return s.Start(ctx, c) })
		},
	}
	f.Register(cmd, "capture the streams, and print one result", "env", "user", "tty", "json")
	cmd.Flags().StringVarP(&c.Dir, "workdir", "w", "", "the `FOLDER` to run it in (default the account's home)")
	cmd.Flags().String("timeout", "", "kill it after this `TIME`, if that is within the sandbox's limit")
	r.register(cmd)
	return cmd
}

// splitID splits ID:PATH. A slash before the colon, or a drive, makes it a path of this host's.
func splitID(arg string) (id, path string) {
	if id, path, ok := strings.Cut(arg, ":"); ok && id != "" && !strings.ContainsAny(id, `/.\`) && filepath.VolumeName(arg) == "" {
		return id, path
	}
	return "", arg
}

func (find HostFinder) copyCommand() *cobra.Command {
	r := server{find: find}
	cmd := &cobra.Command{
		Use: "cp SOURCE DEST",
		Long: `Copy a file or a tree, as berm run's --in and --out do. One side is ID:PATH, where
a relative path is in /home/user. Write ./a:b for a file here that has a colon.`,
		Example: `  berm cp sales.csv $id:
  berm cp src $id:project/src
  berm cp $id:plot.png .`,
		Args: cli.ArgsOrUsage(cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, source := splitID(args[0])
			to, dest := splitID(args[1])
			if (from == "") == (to == "") || source == "" {
				return errhint.With(errors.New("one side must be ID:PATH and the other a path here, and the source must name a file"), "As in: berm cp sales.csv ID:")
			}
			s, err := r.open(cmd, cmp.Or(from, to), Agent)
			if err != nil {
				return err
			}
			move := s.CopyIn
			if from != "" {
				move = s.CopyOut
			}
			var skipped []hostcopy.Skip
			err = r.withBaseline(s.ID, s.Baseline(), from != "", func() (err error) {
				skipped, err = move(cmd.Context(), source, dest)
				return err
			})
			for _, note := range cli.DescribeSkips(skipped) {
				cli.Say("%s", note)
			}
			return err
		},
	}
	r.register(cmd)
	return cmd
}
