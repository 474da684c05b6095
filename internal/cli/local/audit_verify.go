package local

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

func auditVerifyCommand() *cobra.Command {
	var key, head string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify [ID]",
		Short: "Check that no record was changed or removed",
		Long: `Check the ledger, and the log and kept content of every task or of one.

The exit status is 1 if anything was tampered with or can't be checked. Running,
interrupted and pruned tasks are reported, and are not failures.

Whoever owns the state folder also holds its key, and can forge records. To detect
later changes, keep the output of "berm audit key" and "berm audit head"
elsewhere, and give it here.`,
		Example: `  berm audit verify
  berm audit verify last
  berm audit verify --key berm.pem --head monday.head`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: auditCompleteID,
	}
	cmd.RunE = auditRun(func(c *auditCall) (err error) {
		var opts audit.VerifyOptions
		// An empty value, as from an unset variable, must not skip a check.
		if cmd.Flags().Changed("key") {
			if opts.Key, err = auditReadKey(key); err != nil {
				return fmt.Errorf("--key %s: %w", termsafe.Command([]string{key}), err)
			}
		}
		if cmd.Flags().Changed("head") {
			if opts.Head, err = auditReadHead(head); err != nil {
				return fmt.Errorf("--head %s: %w", termsafe.Command([]string{head}), err)
			}
		}
		return c.verify(opts, asJSON)
	})
	cmd.Flags().StringVar(&key, "key", "", "check signatures with the public key in `FILE`")
	cmd.Flags().StringVar(&head, "head", "", "require the ledger to contain `HEAD`, given as it is or in a file")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as one JSON object")
	return cmd
}

func auditReadSmall(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 64<<10))
}

func auditReadKey(path string) (*audit.PublicKey, error) {
	text, err := auditReadSmall(path)
	if err != nil {
		return nil, err
	}
	return audit.ParsePublicKey(text)
}

func auditReadHead(value string) (*audit.Head, error) {
	// The text comes first, or a file of that name could stand in for it.
	text := []byte(value)
	if !strings.Contains(value, "berm-head-v") || !strings.Contains(value, ":") {
		var err error
		if text, err = auditReadSmall(value); err != nil {
			return nil, fmt.Errorf("neither a head nor a file that holds one: %w", err)
		}
	}
	head, err := audit.ParseHead(text)
	return &head, err
}

func (c *auditCall) verify(opts audit.VerifyOptions, asJSON bool) (err error) {
	if len(c.args) > 0 {
		if opts.ID, err = c.store.Resolve(c.args[0]); err != nil {
			return err
		}
	}
	report, err := c.store.Verify(opts)
	if err != nil {
		return err
	}
	counts := map[audit.Status]int{}
	for _, f := range report.Tasks {
		counts[f.Status]++
	}
	if asJSON {
		err = c.printJSON(struct {
			OK       bool                 `json:"ok"`
			Counts   map[audit.Status]int `json:"counts"`
			Problems []string             `json:"problems"`
			Tasks    []audit.Finding      `json:"tasks"`
		}{report.OK(), counts, append([]string{}, report.Problems...), append([]audit.Finding{}, report.Tasks...)})
	} else {
		c.printReport(report, counts, opts)
	}
	if err == nil && !report.OK() {
		return cli.ExitWith(1, nil)
	}
	return err
}

func (c *auditCall) printReport(report *audit.Report, counts map[audit.Status]int, opts audit.VerifyOptions) {
	for _, f := range report.Tasks {
		routine := f.Status == audit.Sealed || f.Status == audit.Pruned && f.Was != audit.Tampered
		if !routine || opts.ID != "" {
			c.printFinding(f)
		}
	}
	for _, problem := range report.Problems {
		c.printf("ledger  tampered: %s\n", problem)
	}
	if report.Torn {
		c.printf("The ledger ends in an unfinished entry, which the next task will remove.\n")
	}
	var parts []string
	for _, status := range []audit.Status{audit.Sealed, audit.Running, audit.Interrupted, audit.Pruned, audit.Tampered, audit.Unverifiable} {
		if counts[status] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[status], status))
		}
	}
	outcome := "OK"
	if !report.OK() {
		outcome = "FAILED"
	}
	c.printf("%s: %s.\n", outcome, auditJoin(": ", auditCount(len(report.Tasks), "record"), strings.Join(parts, ", ")))
	if report.OK() && opts.Head != nil {
		c.printf("The ledger contains the given head.\n")
	}
}

func (c *auditCall) printFinding(f audit.Finding) {
	c.printf("%s  %s\n", f.ID, auditJoin(": ", string(f.Status), strings.Join(f.Details, "; ")))
}

func auditKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "key",
		Short: "Print the public key that checks the records",
		Long: `Print the public key, as PEM. Kept elsewhere, it lets "berm audit verify --key"
find records that were made without this folder's private key.`,
		Example:           `  berm audit key > berm.pem`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: auditRun(func(c *auditCall) error {
			key, err := c.store.PublicKey()
			if err != nil {
				return err
			}
			text, err := key.PEM()
			c.printf("%s", text)
			return err
		}),
	}
}

func auditHeadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "head",
		Short: "Print the ledger's head, to keep elsewhere",
		Long: `Print one line that commits to every record sealed so far. Kept elsewhere, it lets
"berm audit verify --head" find any later rewriting of them, even by the key's holder.`,
		Example:           `  berm audit head > monday.head`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: auditRun(func(c *auditCall) error {
			head, err := c.store.Head()
			if err == nil {
				c.printf("%s\n", head)
			}
			return err
		}),
	}
}
