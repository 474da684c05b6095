// Package cli is berm's command line. It parses flags and prints results; every
// decision is made below it. It trusts its user, and escapes all other text that
// it prints as its own.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/hint"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/version"
)

// Main runs berm with the given arguments, and returns its exit status. Only berm-service has more commands.
func Main(args []string, more ...*cobra.Command) int {
	if more == nil && asksAboutServed(args) {
		Say("%v", becomeService())
		return 1
	}
	root := &cobra.Command{
		Use:   "berm",
		Short: "Run code that nobody reviewed",
		Long: `berm runs code that nobody reviewed. You declare what a task may touch; berm works
out the worst case, picks the cheapest isolation that makes it tolerable, holds
the task to hard limits, and leaves a record that can be verified.

State lives in $BERM_HOME, by default $XDG_STATE_HOME/berm or ~/.local/state/berm.`,
		Example: `  berm run -- python3 -c 'print(6 * 7)'
  berm run --in sales.csv --in plot.py --out plot.png -- python3 plot.py
  berm plan -p berm.yaml
  berm audit show last
  berm serve`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return hint.With(err, fmt.Sprintf("See `%s --help`.", cmd.CommandPath()))
	})
	root.AddCommand(runCommand(), planCommand(), policyCommand(), doctorCommand(), setupCommand(), auditCommand(), imageCommand(), jwksCommand())
	addServed(root, more)
	root.SetArgs(args)

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	code := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.err
	} else if cmd.Name() == "run" || cmd.Name() == "exec" { // where 1 would look like the command's own status
		code = sandbox.StatusFailed
	}
	if err != nil {
		Say("%v", err)
	}
	return code
}

// Say prints berm's own words.
func Say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "berm: "+plain.Text(fmt.Sprintf(format, args...)))
}

// WriteJSON writes one line of it.
func WriteJSON(w io.Writer, v any) error {
	e := json.NewEncoder(w)
	e.SetEscapeHTML(false)
	return e.Encode(v)
}

// Takes answers the wrong number of arguments with the command's usage.
func Takes(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) != nil {
			return errors.New("usage: " + cmd.UseLine())
		}
		return nil
	}
}
