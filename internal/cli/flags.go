package cli

import (
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berm-sandbox/berm/internal/policy"
)

// TaskFlags describe a task, for run and the commands that are like it.
type TaskFlags struct {
	Tier, AcceptRisk, User string
	Mounts, In             []string
	JSON                   bool

	policies, out, env []string
	overrides          policy.Overrides
	tty                bool
}

// Register gives a command the flags, or only those that are named.
func (f *TaskFlags) Register(cmd *cobra.Command, jsonUsage string, only ...string) {
	cmd.Flags().SortFlags = false
	cmd.Flags().SetInterspersed(false)
	fl, o := pflag.NewFlagSet("", pflag.ContinueOnError), &f.overrides
	fl.SortFlags = false
	fl.StringArrayVarP(&f.policies, "policy", "p", nil, "the policy `FILE`; berm doesn't look for one by default")
	fl.StringVar(&f.Tier, "tier", "auto", "the `TIER`: auto, wasm, container, gvisor or microvm")
	fl.StringVar(&f.AcceptRisk, "accept-risk", "", "allow a tier below the plan's floor, and record the `REASON`")
	fl.StringVar(&o.Image, "image", "", "the image's `NAME` (default host: this host's /usr)")
	fl.StringArrayVar(&f.In, "in", nil, "copy a file or directory in before the command: `PATH[:DEST]`")
	fl.StringArrayVar(&f.out, "out", nil, "copy a file or directory out afterwards, even if the command fails: `PATH[:DEST]`")
	fl.StringArrayVar(&f.Mounts, "mount", nil, "mount a host file or directory read-only: `HOST:GUEST`")
	fl.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, `NAME=VALUE`; the host's variables are not inherited")
	fl.StringVar(&f.User, "user", "", "the account's `NAME` in the sandbox (default user)")
	fl.BoolVarP(&f.tty, "tty", "t", false, "give the command a terminal")
	fl.StringArrayVar(&o.Allow, "allow", nil, "allow network access to `HOST[:PORT]`, or a preset such as @pypi")
	fl.StringArrayVar(&o.Secrets, "secret", nil, "bind the secret in your variable NAME to one host: `NAME@HOST`")
	fl.StringVar(&o.CPUs, "cpus", "", "limit CPU time to `N` cores' worth (default 1)")
	fl.StringVar(&o.Memory, "memory", "", "limit memory to `SIZE` (default 1GiB)")
	fl.StringVar(&o.Disk, "disk", "", "limit disk space to `SIZE` (default 512MiB)")
	fl.StringVar(&o.Pids, "pids", "", "limit processes and threads to `N` (default 256)")
	fl.StringVar(&o.Timeout, "timeout", "", "limit the command's wall-clock time to `TIME` (default 5m)")
	fl.StringVar(&o.Output, "max-output", "", "limit stdout and stderr together to `SIZE` (default 64MiB)")
	fl.BoolVar(&f.JSON, "json", false, jsonUsage)
	fl.VisitAll(func(flag *pflag.Flag) {
		if only == nil || slices.Contains(only, flag.Name) {
			cmd.Flags().AddFlag(flag)
		}
	})

	// These fail only on a flag that was left out.
	_ = cmd.MarkFlagFilename("policy", "yaml", "yml", "json")
	_ = cmd.RegisterFlagCompletionFunc("tier", cobra.FixedCompletions(
		[]string{"auto", "wasm", "container", "gvisor", "microvm"}, cobra.ShellCompDirectiveNoFileComp))
}

// Env returns the variables that were given.
func (f *TaskFlags) Env() []string { return f.env }

// Policy returns the task's, given the command line that it is to run.
func (f *TaskFlags) Policy(cmd *cobra.Command, args []string) (p *policy.Policy, err error) {
	// An unset shell variable must not quietly bring back a default.
	for _, name := range []string{"image", "cpus", "memory", "disk", "pids", "timeout", "max-output", "against"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return nil, fmt.Errorf("--%s was given an empty value", name)
		}
	}
	p = policy.Default()
	switch {
	case len(f.policies) > 1:
		return nil, errors.New("--policy was given more than once, and policies aren't merged")
	case len(f.policies) == 0 && len(args) > 0 && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(args[0]))):
		return nil, fmt.Errorf("%q was taken as the command: give a policy with -p", args[0])
	case len(f.policies) == 0:
	case f.policies[0] == "":
		return nil, errors.New("--policy was given an empty value")
	default:
		if p, err = policy.Load(f.policies[0]); err != nil {
			return nil, err
		}
	}
	if p, err = p.With(f.overrides); err != nil {
		return nil, err
	}
	warnOfLoopback(f.overrides)
	return p, nil
}

// SplitHostPath splits PATH[:DEST], where PATH is on the host and may hold colons.
func SplitHostPath(arg string) (host, dest string) {
	for end := len(arg); end > 0; end = strings.LastIndexByte(arg[:end], ':') {
		if _, err := os.Lstat(arg[:end]); err == nil {
			return arg[:end], strings.TrimPrefix(arg[end:], ":")
		}
	}
	host, dest, _ = strings.Cut(arg, ":")
	return host, dest
}

// splitGuestPath splits PATH[:DEST] at its last colon or, where DEST may have a drive, its first.
func splitGuestPath(arg string) (guest, dest string) {
	if runtime.GOOS == "windows" {
		guest, dest, _ = strings.Cut(arg, ":")
		return guest, dest
	}
	if i := strings.LastIndexByte(arg, ':'); i >= 0 {
		return arg[:i], arg[i+1:]
	}
	return arg, ""
}
