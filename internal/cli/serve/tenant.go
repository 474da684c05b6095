package serve

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

func tenantCommand() *cobra.Command {
	return cli.Group("tenant", `A tenant is a party whose sandboxes, files and records no other can see. A server
has one, unless its policy says "risk: {tenants: multi}".`, tenantSetCommand(), tenantListCommand())
}

// orNone lets a flag's value be "none", for the zero value.
func orNone[T any](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (none T, _ error) {
		if strings.EqualFold(text, "none") {
			return none, nil
		} else if text == "" {
			return none, errors.New(`it was given an empty value; to clear it, give "none"`)
		}
		return parse(text)
	}
}

// quota refuses zero, which is stored as no quota at all.
func quota[T int | policy.Size](parse func(string) (T, error)) func(string) (T, error) {
	return orNone(func(text string) (T, error) {
		n, err := parse(text)
		if errors.As(err, new(*strconv.NumError)) || err == nil && n < 1 {
			return 0, fmt.Errorf(`%q is neither a number above 0 nor "none"`, text)
		}
		return n, err
	})
}

func parseBudget(text string) (*policy.USD, error) {
	usd, err := policy.ParseUSD(text)
	return &usd, err
}

func parsePeriod(text string) (policy.Period, error) {
	if p := policy.Period(strings.ToLower(text)); p == policy.PerHour || p == policy.PerDay {
		return p, nil
	}
	return "", fmt.Errorf("%q is neither hour nor day", text)
}

func tenantSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME [flags]", Short: "Make or change a tenant", Args: cli.ArgsOrUsage(cobra.ExactArgs(1)),
		Long: `Make or change a tenant. Settings that you omit don't change, and "none" clears a
setting. A change applies to the sandboxes that start after it.`,
		Example: `  berm tenant set acme -p acme.yaml --max-sandboxes 20 --max-memory 16GiB
  berm tenant set acme --budget 100 --per day`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withDB(func(db *tenant.DB) error {
				known, err := db.Tenants()
				if err != nil {
					return err
				}
				var name string
				err = db.Update(args[0], func(t *tenant.Tenant) error {
					name = t.Name
					return errors.Join(cli.ParseFlag(cmd, "policy", &t.Policy, orNone(policy.Load)), cli.ParseFlag(cmd, "max-sandboxes", &t.MaxSandboxes, quota(strconv.Atoi)),
						cli.ParseFlag(cmd, "max-memory", &t.MaxMemory, quota(policy.ParseSize)), cli.ParseFlag(cmd, "budget", &t.Budget, orNone(parseBudget)), cli.ParseFlag(cmd, "per", &t.Per, parsePeriod))
				})
				// A name with a typo would otherwise seem to have set the budget of the tenant that was meant.
				if err == nil && !slices.ContainsFunc(known, func(t tenant.Tenant) bool { return t.Name == name }) {
					cli.Say("made the tenant %s, which has no key yet: berm key create --tenant %[1]s", name)
				}
				return err
			})
		},
	}
	fl := cmd.Flags()
	fl.SortFlags = false
	fl.StringP("policy", "p", "", "the tenant's policy `FILE`, which narrows the server's and is read once")
	fl.String("max-sandboxes", "", "let the tenant have `N` sandboxes at once")
	fl.String("max-memory", "", "let its sandboxes' memory limits add up to `SIZE`")
	fl.String("budget", "", "let all of its sandboxes' actions together cost `USD` in each period")
	fl.String("per", "", "the budget's `PERIOD`: hour or day (default day)")
	return cmd
}

func tenantListCommand() *cobra.Command {
	var l cli.Listing
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the tenants", Args: cli.ArgsOrUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withDB(func(db *tenant.DB) error {
				tenants, err := db.Tenants()
				if err != nil {
					return err
				}
				return cli.PrintList(l, cmd.OutOrStdout(), tenants, "there are no tenants; `berm serve` makes the first", "NAME CEILING SANDBOXES MEMORY BUDGET", tenantRow)
			})
		},
	}
	l.Register(cmd)
	return cmd
}

func tenantRow(t tenant.Tenant) []string {
	row := []string{t.Name, "the server's", "", "", ""}
	if t.Policy != nil {
		row[1] = "its own"
	}
	if t.MaxSandboxes > 0 {
		row[2] = strconv.Itoa(t.MaxSandboxes)
	}
	if t.MaxMemory > 0 {
		row[3] = t.MaxMemory.String()
	}
	if t.Budget != nil {
		row[4] = fmt.Sprintf("%s each %s", t.Budget, t.Per)
	}
	return row
}
