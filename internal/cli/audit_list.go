package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/plain"
)

func auditListCommand() *cobra.Command {
	var asJSON bool
	var limit int
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List tasks, newest first",
		Long: `List the tasks that have a log, newest first, each with its first command.

The status is what the log alone shows. Only "berm audit verify" checks it
against the key and the ledger.`,
		Example: `  berm audit list -n 5
  berm audit list --json -n 0 | jq -r 'select(.exit_code != 0) | .id'`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              auditRun(func(c *auditCall) error { return c.list(limit, asJSON) }),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one task a line, as JSON")
	cmd.Flags().IntVarP(&limit, "limit", "n", 50, "list at most `N` tasks, or all if N is 0")
	return cmd
}

func (c *auditCall) list(limit int, asJSON bool) error {
	if limit < 0 {
		return errors.New("--limit can't be negative; 0 lists every task")
	}
	tasks, total, err := c.store.List(limit)
	if err != nil {
		return err
	}
	switch {
	case asJSON:
		for _, task := range tasks {
			if err := c.printJSON(task); err != nil {
				return err
			}
		}
	case len(tasks) == 0:
		c.warnf("there are no records")
	default:
		if err := c.printTable(tasks); err != nil {
			return err
		}
	}
	if limit > 0 && total > limit {
		c.warnf("these are the newest %d of %d tasks; --limit 0 lists them all", limit, total)
	}
	return nil
}

func (c *auditCall) printTable(tasks []audit.Summary) error {
	table := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tTIME\tSTATUS\tTIER\tEXIT\tCOMMAND")
	for _, task := range tasks {
		exit := "-"
		if task.ExitCode != nil {
			exit = strconv.Itoa(*task.ExitCode)
		}
		command := cmp.Or(auditShorten(plain.Command(task.Argv), 60), "-")
		if task.Commands > 1 {
			command += fmt.Sprintf(" (and %d more)", task.Commands-1)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", task.ID, task.Time.Local().Format(time.DateTime), task.Status,
			cmp.Or(auditShorten(plain.Line(task.Tier), 12), "-"), exit, command)
	}
	return table.Flush()
}
