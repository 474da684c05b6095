package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/egress/secret"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/learn"
)

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Create a policy file, learn one from a run, or print the schema",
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
	}, &cobra.Command{
		Use:   "learn ID",
		Short: "Write the narrowest policy that allows what a run did and tried",
		Long: `Write the narrowest policy that would allow what a recorded run did and tried on
the network. It is for a person to review: the code chose those hosts, and nobody
has reviewed the code. A denied step hides those after it, so run again and repeat.`,
		Example:           "  berm run -- python3 job.py\n  berm policy learn last > berm.yaml",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: auditCompleteID,
		RunE:              auditRun((*auditCall).learn),
	})
	return cmd
}

func (c *auditCall) learn() error {
	id, err := c.store.Resolve(c.args[0])
	if err != nil {
		return err
	}
	report, err := c.store.Verify(audit.VerifyOptions{ID: id})
	if err != nil {
		return err
	}
	if len(report.Tasks) == 0 || !report.Tasks[0].OK() {
		return errhint.With(fmt.Errorf("the record of task %s doesn't verify, so no policy is made from it", id), "See why: berm audit verify "+id)
	}
	var learner *learn.Learner
	err = c.store.Entries(id, func(entry audit.Entry) error {
		if learner != nil {
			learner.Add(entry.Event)
			return nil
		}
		old, err := recordedPolicy(entry)
		learner = learn.New(old)
		return err
	})
	if err != nil {
		return err
	}
	text, err := learner.Policy(id)
	c.printf("%s", text)
	return err
}

// recordedPolicy returns the policy in a record's first entry.
func recordedPolicy(first audit.Entry) (*policy.Policy, error) {
	if _, ok := first.Event.(audit.Task); !ok {
		return nil, errors.New("the record doesn't start with a task")
	}
	var task struct{ Policy json.RawMessage }
	if err := json.Unmarshal(first.Line, &task); err != nil {
		return nil, err
	}
	return policy.Parse("the recorded policy", task.Policy)
}

func jwksCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "jwks",
		Short: "Print the public keys that verify berm's tokens",
		Long: `Print the JSON Web Key Set that verifies the tokens of secrets from "jwt:AUDIENCE".
Give it to the servers that are to accept them. The key is made on first use.`,
		Example: "  berm jwks > jwks.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, err := audit.DefaultHome()
			if err != nil {
				return err
			}
			keys, err := secret.JWKS(home)
			if err != nil {
				return err
			}
			return cli.WriteJSON(cmd.OutOrStdout(), keys)
		},
	}
}

func writeStarter(name string) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s is there already, and was left as it is", termsafe.Line(name))
	} else if err != nil {
		return err
	}
	_, err = f.Write(policy.Starter)
	if err = errors.Join(err, f.Close()); err == nil {
		cli.Say("wrote %s. Review it with: %s", termsafe.Line(name), termsafe.Command([]string{"berm", "plan", "-p", name}))
	}
	return err
}
