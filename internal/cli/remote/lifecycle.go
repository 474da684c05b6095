package remote

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/api/client"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/policy"
)

// A lifecycleAction is what a command does to the sandbox that it names. ttl is 0 if it has no such flag.
type lifecycleAction func(r *server, s *client.Sandbox, ttl time.Duration, memory bool) error

func (find HostFinder) lifecycleCommand(cmd *cobra.Command, diskUsage string, hasTTL bool, do lifecycleAction) *cobra.Command {
	r := server{find: find}
	diskOnly := cmd.Flags().Bool("disk-only", false, diskUsage)
	if hasTTL {
		cmd.Flags().String("ttl", "", "end the sandbox after this `TIME` (default 1h)")
	}
	r.register(cmd)
	cmd.Args = cli.ArgsOrUsage(cobra.ExactArgs(1))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ttl := policy.Duration(time.Hour)
		if hasTTL {
			if err := cli.ParseFlag(cmd, "ttl", &ttl, cli.Positive(policy.ParseDuration)); err != nil {
				return err
			}
		}
		s, err := r.open(cmd, args[0], Agent)
		if err != nil {
			return err
		}
		return do(&r, s, time.Duration(ttl), !*diskOnly)
	}
	return cmd
}

func (find HostFinder) pauseCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pause ID", Long: `Pause a sandbox and save it, until berm resume. Its time limits stop counting. After
the server's --pause-to-disk time, berm frees its memory, unless it is a container.`}
	return find.lifecycleCommand(cmd, "keep only its files, and end its processes", false, func(_ *server, s *client.Sandbox, _ time.Duration, memory bool) error {
		return s.Pause(cmd.Context(), memory)
	})
}

func (find HostFinder) resumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume ID", Long: "Resume a paused sandbox."}
	return find.lifecycleCommand(cmd, "restart from its disk alone, for example if its memory can't be restored", true, func(_ *server, s *client.Sandbox, ttl time.Duration, memory bool) error {
		return s.Resume(cmd.Context(), ttl, memory)
	})
}

func (find HostFinder) forkCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fork ID", Long: `Start copies of a sandbox, with its files, memory and processes, and print their ids.
They share its budgets. A container's memory can't be copied.`}
	count := cmd.Flags().IntP("count", "n", 1, "make `N` copies")
	return find.lifecycleCommand(cmd, "copy only its files", true, func(r *server, s *client.Sandbox, ttl time.Duration, memory bool) error {
		ids, err := s.Fork(cmd.Context(), *count, ttl, memory)
		for _, id := range ids {
			fmt.Fprintln(cmd.OutOrStdout(), id)
		}
		return errors.Join(err, r.inheritBaseline(s.ID, ids...))
	})
}

func (find HostFinder) snapshotCommand() *cobra.Command {
	create := &cobra.Command{Use: "create ID", Short: "Save a sandbox without stopping it, and print the snapshot's id",
		Example: "  berm snapshot create $id --name ready\n  berm create --template ready"}
	name := create.Flags().String("name", "", "give the snapshot this `NAME`, replacing any snapshot that has it")
	find.lifecycleCommand(create, "save only its files", false, func(_ *server, s *client.Sandbox, _ time.Duration, memory bool) error {
		id, err := s.Snapshot(create.Context(), *name, memory)
		if err == nil {
			_, err = fmt.Fprintln(create.OutOrStdout(), id)
		}
		return err
	})

	r := server{find: find}
	var l cli.Listing
	list := &cobra.Command{Use: "ls", Short: "List snapshots", Args: cli.ArgsOrUsage(cobra.NoArgs), RunE: func(cmd *cobra.Command, _ []string) error {
		c, err := r.connect(cmd, Agent)
		if err != nil {
			return err
		}
		all, err := c.Snapshots(cmd.Context())
		if err != nil {
			return err
		}
		return cli.PrintList(l, cmd.OutOrStdout(), all, "there are no snapshots", "ID NAME AGE HAS", func(s api.Snapshot) []string {
			if s.Damage != "" {
				return []string{s.ID, "-", "-", s.Damage}
			}
			has := "disk"
			if s.Memory {
				has = "disk and memory"
			}
			return []string{s.ID, strings.Join(s.Names, " "), time.Since(s.Time).Round(time.Second).String(), has}
		})
	}}
	remove := &cobra.Command{Use: "rm NAME...", Short: "Delete snapshots, by their ids or names", Args: cli.ArgsOrUsage(cobra.MinimumNArgs(1)), RunE: func(cmd *cobra.Command, names []string) (all error) {
		c, err := r.connect(cmd, Agent)
		if err != nil {
			return err
		}
		for _, name := range names {
			all = errors.Join(all, c.DeleteSnapshot(cmd.Context(), name))
		}
		return all
	}}
	r.register(list)
	r.register(remove)
	l.Register(list)
	return cli.Group("snapshot", "A snapshot is a sandbox's files, and its memory where the tier can save that. It serves as a template.", create, list, remove)
}
