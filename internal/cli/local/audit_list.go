package local

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

func auditListCommand() *cobra.Command {
	var asJSON bool
	var limit int
	var filter auditFilter
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List tasks, newest first",
		Long: `List the tasks that have a log, newest first, each with its first command.
With filters, a task is listed if one of its events passes them all.

The status is what the log alone shows. Only "berm audit verify" checks it
against the key and the ledger.`,
		Example: `  berm audit list -n 5
  berm audit list --denied --host '*.github.com' --since 2d
  berm audit list --status running --tenant acme
  berm audit list --json -n 0 | jq -r 'select(.exit_code != 0) | .id'`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              auditRun(func(c *auditCall) error { return c.list(&filter, limit, asJSON) }),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each task as a line of JSON")
	cmd.Flags().IntVarP(&limit, "limit", "n", 50, "list at most `N` tasks, or all if N is 0")
	filter.register(cmd)
	return cmd
}

func (c *auditCall) list(flags *auditFilter, limit int, asJSON bool) error {
	if limit < 0 {
		return errors.New("--limit can't be negative; 0 lists every task")
	}
	tasks, note, err := c.find(flags, limit)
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
	case len(tasks) > 0:
		if err := c.printTable(tasks); err != nil {
			return err
		}
	}
	if note != "" && (len(tasks) > 0 || !asJSON) {
		c.warnf("%s", note)
	}
	return nil
}

// find also returns a note, if there are no tasks or may be more.
func (c *auditCall) find(flags *auditFilter, limit int) (tasks []audit.Summary, note string, err error) {
	filter, err := flags.parse()
	if err != nil {
		return nil, "", err
	}
	if filter.IsZero() && flags.statuses == nil {
		tasks, total, err := c.store.List(limit)
		if total == 0 {
			note = "there are no records"
		} else if limit > 0 && total > limit {
			note = fmt.Sprintf("these are the newest %d of %d tasks; --limit 0 lists them all", limit, total)
		}
		return tasks, note, err
	}
	var statuses []audit.Status
	for _, status := range flags.statuses {
		statuses = append(statuses, audit.Status(status))
	}
	if tasks, err = c.store.Find(filter, statuses, limit); len(tasks) == 0 {
		note = "no task matches (one and the same event must pass every filter)"
	} else if len(tasks) == limit {
		note = fmt.Sprintf("stopped at the newest %d that match; --limit 0 looks for all", limit)
	}
	return tasks, note, err
}

func (c *auditCall) printTable(tasks []audit.Summary) error {
	table := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	owned := slices.ContainsFunc(tasks, func(task audit.Summary) bool { return task.Tenant != "" })
	tenant := func(name string) string {
		if !owned {
			return ""
		}
		return cmp.Or(auditShorten(termsafe.Line(name), 24), "-") + "\t"
	}
	fmt.Fprintf(table, "ID\tTIME\tSTATUS\tTIER\t%sEXIT\tCOMMAND\n", tenant("TENANT"))
	for _, task := range tasks {
		exit := "-"
		if task.ExitCode != nil {
			exit = strconv.Itoa(*task.ExitCode)
		}
		command := cmp.Or(auditShorten(termsafe.Command(task.Argv), 60), "-")
		if task.Commands > 1 {
			command += fmt.Sprintf(" (and %d more)", task.Commands-1)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s%s\t%s\n", task.ID, task.Time.Local().Format(time.DateTime), task.Status,
			cmp.Or(auditShorten(termsafe.Line(task.Tier), 12), "-"), tenant(task.Tenant), exit, command)
	}
	return table.Flush()
}
