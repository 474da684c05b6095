package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/module"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/tier"
)

// TaskFlags describe a task, for run and the commands that are like it.
type TaskFlags struct {
	policies             []string
	tier, acceptRisk     string
	overrides            policy.Overrides
	mounts, in, out, env []string
	user                 string
	tty, json            bool
}

// Register gives a command the flags, or only those that are named.
func (f *TaskFlags) Register(cmd *cobra.Command, jsonUsage string, only ...string) {
	cmd.Flags().SortFlags = false
	cmd.Flags().SetInterspersed(false)
	fl, o := pflag.NewFlagSet("", pflag.ContinueOnError), &f.overrides
	fl.SortFlags = false
	fl.StringArrayVarP(&f.policies, "policy", "p", nil, "the policy `FILE`; none is picked up implicitly")
	fl.StringVar(&f.tier, "tier", "auto", "the `TIER`: auto, wasm, container, gvisor or microvm")
	fl.StringVar(&f.acceptRisk, "accept-risk", "", "allow a tier below the plan's floor, and record the `REASON`")
	fl.StringVar(&o.Image, "image", "", "the image's `NAME` (default host: this host's /usr)")
	fl.StringArrayVar(&f.in, "in", nil, "copy a file or tree in first: `PATH[:DEST]`")
	fl.StringArrayVar(&f.out, "out", nil, "copy a file or tree out after, a failure too: `PATH[:DEST]`")
	fl.StringArrayVar(&f.mounts, "mount", nil, "show a host file or folder, read-only: `HOST:GUEST`")
	fl.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, `NAME=VALUE`; none is inherited")
	fl.StringVar(&f.user, "user", "", "the account's `NAME` in the sandbox (default user)")
	fl.BoolVarP(&f.tty, "tty", "t", false, "give the command a terminal")
	fl.StringArrayVar(&o.Allow, "allow", nil, "a network rule, `HOST[:PORT]`, or a preset such as @pypi")
	fl.StringArrayVar(&o.Secrets, "secret", nil, "a secret from your variable NAME, for one host: `NAME@HOST`")
	fl.StringVar(&o.CPUs, "cpus", "", "limit CPU time to `N` cores' worth (default 1)")
	fl.StringVar(&o.Memory, "memory", "", "limit memory to `SIZE` (default 1GiB)")
	fl.StringVar(&o.Disk, "disk", "", "limit all that is written to `SIZE` (default 512MiB)")
	fl.StringVar(&o.Pids, "pids", "", "limit processes and threads to `N` (default 256)")
	fl.StringVar(&o.Timeout, "timeout", "", "limit the command's wall clock to `TIME` (default 5m)")
	fl.StringVar(&o.Output, "max-output", "", "limit stdout and stderr together to `SIZE` (default 64MiB)")
	fl.BoolVar(&f.json, "json", false, jsonUsage)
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

// Options returns the task, given the command line that it is to run.
func (f *TaskFlags) Options(cmd *cobra.Command, args []string) (o sandbox.Options, err error) {
	// An unset shell variable must not quietly bring back a default.
	for _, name := range []string{"image", "cpus", "memory", "disk", "pids", "timeout", "max-output", "against"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return o, fmt.Errorf("--%s was given an empty value", name)
		}
	}
	o = sandbox.Options{Policy: policy.Default(), AcceptRisk: f.acceptRisk, User: f.user, Progress: os.Stderr}
	if len(args) > 0 && module.Named(args[0]) {
		o.Module = &sandbox.Module{Name: args[0], File: f.findModule(args[0])}
	}
	if o.Tier, err = plan.ParseTier(f.tier); err != nil {
		return o, err
	}
	switch {
	case len(f.policies) > 1:
		return o, errors.New("--policy was given more than once, and policies aren't merged")
	case len(f.policies) == 0 && len(args) > 0 && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(args[0]))):
		return o, fmt.Errorf("%q was taken as the command: give a policy with -p", args[0])
	case len(f.policies) == 0:
	case f.policies[0] == "":
		return o, errors.New("--policy was given an empty value")
	default:
		if o.Policy, err = policy.Load(f.policies[0]); err != nil {
			return o, err
		}
	}
	if o.Policy, err = o.Policy.With(f.overrides); err != nil {
		return o, err
	}
	warnOfLoopback(f.overrides)
	for _, arg := range f.mounts {
		host, guest := splitHostPath(arg)
		if guest = strings.TrimSuffix(guest, ":ro"); strings.HasSuffix(guest, ":rw") { // as Docker has them
			return o, fmt.Errorf("--mount %q: a mount is always read-only; bring results back with --out", arg)
		}
		if host == "" || guest == "" {
			return o, fmt.Errorf("--mount %q must be HOST:GUEST, as in --mount ./data:/data", arg)
		}
		o.Mounts = append(o.Mounts, tier.Mount{Host: host, Guest: guest})
	}
	return o, nil
}

// findModule returns the host's file that a module's name stands for: what is copied
// in or mounted under that name, or else the one that has the name. It may be "".
func (f *TaskFlags) findModule(name string) string {
	inside := func(name string) string {
		if path.IsAbs(name) {
			return path.Clean(name)
		}
		return path.Join(image.Home, name)
	}
	file := name
	for _, arg := range slices.Concat(f.in, f.mounts) {
		host, dest := splitHostPath(arg)
		dest = inside(cmp.Or(strings.TrimSuffix(dest, ":ro"), path.Base(host)))
		if rest, ok := strings.CutPrefix(inside(name), dest); ok && rest == "" {
			file = host
		} else if ok && rest[0] == '/' {
			// A link in an unreviewed folder could put any of the user's files in the record.
			root, rootErr := filepath.EvalSymlinks(host)
			found, err := filepath.EvalSymlinks(host + rest)
			if inner, _ := filepath.Rel(root, found); cmp.Or(rootErr, err) != nil || !filepath.IsLocal(inner) {
				found = ""
			}
			file = found
		}
	}
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return file
}

// splitHostPath splits PATH[:DEST], where PATH is on the host and may hold colons.
func splitHostPath(arg string) (host, dest string) {
	for end := len(arg); end > 0; end = strings.LastIndexByte(arg[:end], ':') {
		if _, err := os.Lstat(arg[:end]); err == nil {
			return arg[:end], strings.TrimPrefix(arg[end:], ":")
		}
	}
	host, dest, _ = strings.Cut(arg, ":")
	return host, dest
}

// splitGuestPath splits PATH[:DEST] at its last colon.
func splitGuestPath(arg string) (guest, dest string) {
	if i := strings.LastIndexByte(arg, ':'); i >= 0 {
		return arg[:i], arg[i+1:]
	}
	return arg, ""
}
