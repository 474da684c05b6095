package serve

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

func keyCommand() *cobra.Command {
	return cli.Group("key", `Make, list and revoke the keys of the server on this state folder, whether or not it
runs. Only a key's hash is stored.

An agent's key makes and uses its tenant's sandboxes. An operator's watches and
kills them, and answers approvals. No key does both.`, keyCreateCommand(), keyListCommand(), keyRevokeCommand())
}

func keyCreateCommand() *cobra.Command {
	var name, role, label string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "create", Short: "Create a key and print it, only once", Args: cli.ArgsOrUsage(cobra.NoArgs),
		Example: `  berm key create --label ci
  berm key create --tenant acme
  berm key create --role operator`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cli.RequireNonEmpty(cmd, "tenant"); err != nil {
				return err
			}
			return withDB(func(db *tenant.DB) error {
				k, text, err := db.CreateKey(name, tenant.Role(strings.ToLower(role)), label)
				if err != nil {
					return err
				} else if asJSON {
					return cli.WriteJSON(cmd.OutOrStdout(), struct {
						tenant.Key
						Text string `json:"key"`
					}{k, text})
				}
				cli.Say("made the key %s, an %s's, for %s; it can't be shown again", k.ID, k.Role, cmp.Or(k.Tenant, "every tenant"))
				_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
				return err
			})
		},
	}
	cmd.Flags().StringVar(&name, "tenant", "", "the tenant's `NAME`, which may be new (default: the first tenant, or all tenants for an operator)")
	cmd.Flags().StringVar(&role, "role", "agent", "the `ROLE`: agent or operator")
	cmd.Flags().StringVar(&label, "label", "", "a `TEXT` that describes the key")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the key and its id as JSON")
	return cmd
}

func keyListCommand() *cobra.Command {
	var l cli.Listing
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the keys", Args: cli.ArgsOrUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withDB(func(db *tenant.DB) error {
				keys, err := db.Keys()
				if err != nil {
					return err
				}
				return cli.PrintList(l, cmd.OutOrStdout(), keys, "there are no keys; `berm serve` makes the first", "ID TENANT ROLE ORIGIN CREATED REVOKED LABEL",
					func(k tenant.Key) []string {
						revoked := ""
						if k.Revoked != nil {
							revoked = k.Revoked.Local().Format(time.DateTime)
						}
						return []string{k.ID, cmp.Or(k.Tenant, "(all)"), string(k.Role), k.Origin, k.Created.Local().Format(time.DateTime), revoked, k.Label}
					})
			})
		},
	}
	l.Register(cmd)
	return cmd
}

func keyRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke ID|KEY...", Short: "Revoke keys", Args: cli.ArgsOrUsage(cobra.MinimumNArgs(1)),
		Long: `Revoke keys immediately. This also revokes their tokens and signed URLs, and closes
their open streams. Their sandboxes keep running, and still belong to the tenant.`,
		RunE: func(_ *cobra.Command, args []string) error {
			return withDB(func(db *tenant.DB) (all error) {
				for _, name := range args {
					k, err := db.Revoke(strings.TrimSpace(name))
					if all = errors.Join(all, err); err == nil {
						cli.Say("revoked the key %s", k.ID)
					}
				}
				return all
			})
		},
	}
}
