// Package served has the commands that run a server, look after one or use one. Like
// package cli it parses and prints, trusts its user, and escapes all other text.
package served

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/client"
	"github.com/berm-sandbox/berm/internal/hint"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/tenant"
)

// Commands returns them all.
func Commands() []*cobra.Command {
	cli.StartOnServer = startOnServer
	return []*cobra.Command{serveCommand(), envCommand(), keyCommand(), tenantCommand(), approvalsCommand(), consoleCommand(), mcpCommand(),
		createCommand(), listCommand(), execCommand(), copyCommand(), pauseCommand(), resumeCommand(), forkCommand(), snapshotCommand(), killCommand(),
		verifyCommand()}
}

// group makes a command that only has others.
func group(name, long string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Long: long, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func withDB(use func(*tenant.DB) error) error {
	home, err := audit.DefaultHome()
	if err != nil {
		return err
	}
	db, err := tenant.Open(home)
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

// A remote is the server that a command talks to.
type remote struct {
	url string
	// home is this host's state folder, once connect has been called.
	home string
}

func (r *remote) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&r.url, "server", "", "the server's `URL` (default $BERM_SERVER, or the one that runs on this state folder)")
}

var keyVariables = map[tenant.Role]string{tenant.Agent: "BERM_API_KEY", tenant.Operator: "BERM_OPERATOR_KEY"}

// connect uses the first of the roles' keys that the environment has. Failing that it uses
// the state folder's own for the last role, which goes to no server but that folder's.
func (r *remote) connect(cmd *cobra.Command, roles ...tenant.Role) (*client.Client, error) {
	if err := filled(cmd, "server"); err != nil {
		return nil, err
	}
	return r.dial(roles...)
}

func (r *remote) dial(roles ...tenant.Role) (_ *client.Client, err error) {
	if r.home, err = audit.DefaultHome(); err != nil {
		return nil, err
	}
	own, err := tenant.Serving(r.home)
	url := cmp.Or(r.url, os.Getenv("BERM_SERVER"), own.URL)
	if url == "" {
		return nil, hint.With(fmt.Errorf("%w on %s", err, r.home), "Start one: berm serve", "Or name another, with --server or BERM_SERVER.")
	}
	if url, err = client.ParseURL(url); err != nil {
		return nil, err
	}
	key, role := "", roles[len(roles)-1]
	for _, role := range roles {
		key = cmp.Or(key, os.Getenv(keyVariables[role]))
	}
	if key == "" && url != own.URL {
		return nil, hint.With(fmt.Errorf("%s needs an %s's key, in %s", url, role, keyVariables[role]), fmt.Sprint("On its host: berm key create --role ", role))
	} else if key == "" {
		err = withDB(func(db *tenant.DB) (err error) { key, err = db.LocalKey(role); return err })
	}
	if err != nil {
		return nil, err
	}
	return client.New(url, key)
}

// A listing prints things as a table, or one a line as JSON.
type listing struct{ json bool }

func (l *listing) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&l.json, "json", false, "print one a line, as JSON")
}

func printList[T any](l listing, w io.Writer, list []T, none, heading string, row func(T) []string) error {
	if l.json {
		for _, one := range list {
			if err := cli.WriteJSON(w, one); err != nil {
				return err
			}
		}
		return nil
	} else if len(list) == 0 {
		cli.Say("%s", none)
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(heading, " ", "\t"))
	for _, one := range list {
		cells := row(one)
		for i, cell := range cells {
			cells[i] = cmp.Or(plain.Line(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// filled refuses an empty value, as from an unset variable, which would be taken for the flag's default.
func filled(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s was given an empty value", name)
		}
	}
	return nil
}

// parsed reads a flag's value, if the flag was given.
func parsed[T any](cmd *cobra.Command, name string, into *T, parse func(string) (T, error)) (err error) {
	if flag := cmd.Flags().Lookup(name); flag.Changed {
		if *into, err = parse(flag.Value.String()); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	return nil
}
