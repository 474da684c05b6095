package remote

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/api/client"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/policy"
)

func (find HostFinder) createCommand() *cobra.Command {
	r := server{find: find}
	var request api.Create
	var env, labels []string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "create [flags]",
		Long: `Start a sandbox on the server, and print its id. It gets everything that the
server's policy allows, unless the flags ask for less.`,
		Example: `  id=$(berm create --ttl 30m)
  berm cp sales.csv $id:
  berm exec $id -- wc -l sales.csv
  berm kill $id`,
		Args: cli.ArgsOrUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			request.Timeout = policy.Duration(time.Hour)
			l := &request.Limits
			if cmd.Flags().Changed("cpus") && !(l.CPUs > 0) || cmd.Flags().Changed("pids") && l.Pids <= 0 {
				return errors.New("--cpus and --pids must be above 0")
			}
			if err := errors.Join(cli.RequireNonEmpty(cmd, "template", "user"), cli.ParseFlag(cmd, "ttl", &request.Timeout, cli.Positive(policy.ParseDuration)), cli.ParseFlag(cmd, "memory", &l.Memory, cli.Positive(policy.ParseSize)),
				cli.ParseFlag(cmd, "disk", &l.Disk, cli.Positive(policy.ParseSize)), cli.ParseFlag(cmd, "timeout", &l.Timeout, cli.Positive(policy.ParseDuration)),
				cli.ParseFlag(cmd, "max-output", &l.Output, cli.Positive(policy.ParseSize)), pairs("--env", env, &request.Env), pairs("--label", labels, &request.Metadata)); err != nil {
				return err
			}
			c, err := r.connect(cmd, Agent)
			if err != nil {
				return err
			}
			s, err := c.Create(cmd.Context(), r.host.Private, request)
			if err != nil {
				return err
			}
			if most := s.Limits.Lifetime; cmd.Flags().Changed("ttl") && request.Timeout > most {
				cli.Say("the sandbox's lifetime of %s comes before --ttl", most)
			}
			if asJSON {
				return cli.WriteJSON(cmd.OutOrStdout(), s.Sandbox)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), s.ID)
			return err
		},
	}
	fl := cmd.Flags()
	fl.SortFlags = false
	fl.String("ttl", "", "end the sandbox after this `TIME` (default 1h)")
	fl.StringVar(&request.Template, "template", "", "the template's `NAME` (default the policy's image)")
	fl.StringArrayVar(&request.Allow, "allow", nil, "reach only these of the policy's hosts: `HOST[:PORT]`, or a preset")
	fl.BoolVar(&request.Offline, "offline", false, "give the sandbox no network access")
	fl.StringArrayVarP(&env, "env", "e", nil, "set a variable for every command, `NAME=VALUE`")
	fl.StringArrayVar(&labels, "label", nil, "attach a label, `NAME=VALUE`")
	fl.StringVar(&request.User, "user", "", "the account's `NAME` in the sandbox (default user)")
	fl.Float64Var(&request.Limits.CPUs, "cpus", 0, "limit CPU time to `N` cores' worth")
	fl.String("memory", "", "limit memory to `SIZE`")
	fl.String("disk", "", "limit disk space to `SIZE`")
	fl.IntVar(&request.Limits.Pids, "pids", 0, "limit processes and threads to `N`")
	fl.String("timeout", "", "limit each command's wall-clock time to `TIME`")
	fl.String("max-output", "", "limit each command's output to `SIZE`")
	fl.BoolVar(&request.AutoPause, "auto-pause", false, "pause the sandbox when its ttl expires, instead of ending it")
	fl.BoolVar(&request.AutoResume, "auto-resume", false, "resume the paused sandbox when a client uses it")
	fl.BoolVar(&request.DiskOnly, "disk-only", false, "if the template is a snapshot, restore its disk but not its memory")
	fl.BoolVar(&asJSON, "json", false, "print the sandbox's details as JSON")
	r.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("allow", "offline")
	return cmd
}

func pairs(flag string, given []string, into *map[string]string) error {
	*into = map[string]string{}
	for _, pair := range given {
		name, value, ok := strings.Cut(pair, "=")
		if (*into)[name] = value; !ok || name == "" {
			return fmt.Errorf("%s %q must be written NAME=VALUE", flag, pair)
		}
	}
	return nil
}

func (find HostFinder) listCommand() *cobra.Command {
	r := server{find: find}
	var l cli.Listing
	cmd := &cobra.Command{
		Use: "ls", Args: cli.ArgsOrUsage(cobra.NoArgs),
		Long: "List the live sandboxes that the key may see. On the server's own host, with no key set, that is all of them.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := r.connect(cmd, Agent, Operator)
			if err != nil {
				return err
			}
			list, err := c.List(cmd.Context())
			if err != nil {
				return err
			}
			return cli.PrintList(l, cmd.OutOrStdout(), list, "there are no sandboxes; `berm create` starts one", "ID TENANT TIER IMAGE AGE LEFT LABELS", sandboxRow)
		},
	}
	r.register(cmd)
	l.Register(cmd)
	return cmd
}

func sandboxRow(s api.Sandbox) []string {
	var labels []string
	for _, name := range slices.Sorted(maps.Keys(s.Metadata)) {
		labels = append(labels, name+"="+s.Metadata[name])
	}
	left := time.Until(s.Ends).Round(time.Second).String()
	if s.Paused {
		left = "paused"
	}
	return []string{s.ID, s.Tenant, string(s.Tier), s.Image, time.Since(s.Started).Round(time.Second).String(), left,
		fmt.Sprintf("%.100s", strings.Join(labels, " "))}
}

// open finds the sandbox that an argument names.
func (r *server) open(cmd *cobra.Command, id string, roles ...Role) (*client.Sandbox, error) {
	c, err := r.connect(cmd, roles...)
	if err != nil {
		return nil, err
	}
	return c.Open(cmd.Context(), r.host.Private, strings.ToLower(strings.TrimSpace(id)))
}

func (find HostFinder) killCommand() *cobra.Command {
	r := server{find: find}
	var force bool
	cmd := &cobra.Command{
		Use: "kill ID...", Long: "End sandboxes, and wait until their volumes are stored and their records are sealed.", Args: cli.ArgsOrUsage(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) (all error) {
			for _, id := range args {
				s, err := r.open(cmd, id, Agent, Operator)
				if err == nil && force {
					err = s.Discard(cmd.Context())
				} else if err == nil {
					err = s.Kill(cmd.Context())
				}
				if err == nil {
					r.dropBaseline(s.ID)
				}
				all = errors.Join(all, err)
			}
			return all
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "end it even if the server's disk can't take a volume's last changes")
	r.register(cmd)
	return cmd
}
