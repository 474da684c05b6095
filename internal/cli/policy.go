package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/policy"
)

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Start a policy file, or get its schema",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use:     "init [FILE]",
		Short:   "Write a commented policy that holds the defaults",
		Long:    "Write a commented policy that holds the defaults, to a new FILE or to stdout.",
		Example: "  berm policy init berm.yaml\n  berm plan -p berm.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] == "-" {
				_, err := cmd.OutOrStdout().Write(policy.Starter)
				return err
			}
			return writeStarter(args[0])
		},
	}, &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of a policy, for editors",
		Example: `  berm policy schema > berm.schema.json
  # then start the policy with:  # yaml-language-server: $schema=berm.schema.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(policy.Schema)
			return err
		},
	})
	return cmd
}

func writeStarter(name string) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s is there already, and was left as it is", plain.Line(name))
	} else if err != nil {
		return err
	}
	_, err = f.Write(policy.Starter)
	if err = errors.Join(err, f.Close()); err == nil {
		say("wrote %s. Review it with: %s", plain.Line(name), plain.Command([]string{"berm", "plan", "-p", name}))
	}
	return err
}
