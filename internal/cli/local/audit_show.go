package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

func auditShowCommand() *cobra.Command {
	var asJSON, full bool
	var filter auditFilter
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show what a task did",
		Long: `Show a task's timeline, with the code that was put in, its input and its output.

A record that does not verify is still shown, with a warning.`,
		Example: `  berm audit show last
  berm audit show last --host pypi.org
  berm audit show last --json | jq 'select(.type == "command").argv'`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: auditCompleteID,
		RunE:              auditRun(func(c *auditCall) error { return c.show(&filter, asJSON, full) }),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each event as a line of JSON")
	cmd.Flags().BoolVar(&full, "full", false, "show long values in full")
	filter.register(cmd, "tier", "tenant", "status")
	return cmd
}

func (c *auditCall) show(flags *auditFilter, asJSON, full bool) error {
	filter, err := flags.parse()
	if err != nil {
		return err
	}
	id, err := c.store.Resolve(c.args[0])
	if err != nil {
		return err
	}
	report, err := c.store.Verify(audit.VerifyOptions{ID: id})
	if err != nil {
		return err
	}
	if len(report.Tasks) == 0 {
		return fmt.Errorf("task %s has no log, and %s", id, report.Problems[0])
	}
	finding := report.Tasks[0]
	if asJSON {
		selects := c.store.Matcher(filter)
		err = c.store.Entries(id, func(entry audit.Entry) error {
			if !selects(entry) {
				return nil
			}
			return c.printEntry(entry)
		})
	} else {
		err = (&auditTimeline{auditCall: c, full: full}).print(finding, filter)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("task %s has no log: %s", id, auditVerdict(finding))
	}
	if err != nil {
		return err
	}
	if finding.Status != audit.Sealed && (asJSON || !finding.OK()) {
		c.warnf("this record is %s", auditVerdict(finding))
	}
	if len(report.Problems) > 0 {
		c.warnf("the ledger does not verify: %s", report.Problems[0])
	}
	return nil
}

func auditVerdict(f audit.Finding) string {
	if len(f.Details) == 0 {
		return string(f.Status)
	}
	return fmt.Sprintf("%s (%s)", f.Status, strings.Join(f.Details, "; "))
}

func (c *auditCall) printEntry(entry audit.Entry) error {
	if !json.Valid(entry.Line) {
		c.warnf("left out a line that is not JSON: %s", auditShorten(termsafe.Line(string(entry.Line)), 80))
		return nil
	}
	return c.printJSON(json.RawMessage(entry.Line))
}

func auditCatCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cat SHA256",
		Short: "Print a stored file or stream",
		Long: `Verify and print the stored bytes of a file or a stream.

SHA256 is an event's kept_sha256, or its first few characters. On a terminal,
control characters are escaped; redirect the output to get the exact bytes.`,
		Example:           `  berm audit cat 5891b5b522d5 > plot.py`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              auditRun((*auditCall).cat),
	}
}

func (c *auditCall) cat() error {
	data, err := c.store.Content(c.args[0])
	if err != nil {
		return err
	}
	if c.terminal {
		data = []byte(termsafe.Text(string(data)))
	}
	_, err = c.out.Write(data)
	return err
}
