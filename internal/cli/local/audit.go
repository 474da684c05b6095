package local

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

func auditCommand(service *Service) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Read, follow, export, verify and prune the records of tasks",
		Long: `Every task leaves a signed record in $BERM_HOME/audit: its policy and plan, its
commands, what went in, what came out, and how it ended.

In place of an ID, you can give its first few characters, or "last".`,
		Example: `  berm audit list
  berm audit show last
  berm audit tail --denied
  berm audit verify`,
		// Without these two, a mistyped "verify" would print help and exit 0.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(auditListCommand(), auditShowCommand(), auditTailCommand(), auditExportCommand(service), auditCatCommand(),
		auditVerifyCommand(), auditKeyCommand(), auditHeadCommand(), auditPruneCommand(service))
	return cmd
}

func auditStore() (*audit.Store, error) {
	home, err := audit.DefaultHome()
	if err != nil {
		return nil, err
	}
	return audit.Open(home)
}

// An auditCall is what a subcommand works with.
type auditCall struct {
	ctx   context.Context
	store *audit.Store
	args  []string
	// out keeps its first error, which is reported when the command ends.
	out      *bufio.Writer
	stderr   io.Writer
	terminal bool
}

func auditRun(run func(*auditCall) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		store, err := auditStore()
		if err != nil {
			return err
		}
		c := &auditCall{ctx: cmd.Context(), store: store, args: args, out: bufio.NewWriter(cmd.OutOrStdout()), stderr: cmd.ErrOrStderr()}
		if f, ok := cmd.OutOrStdout().(*os.File); ok {
			c.terminal = term.IsTerminal(int(f.Fd()))
		}
		err = run(c)
		if flushed := c.out.Flush(); err == nil {
			err = flushed
		}
		return err
	}
}

func (c *auditCall) printf(format string, args ...any) { fmt.Fprintf(c.out, format, args...) }

// warnf writes to stderr, after all that has been printed so far.
func (c *auditCall) warnf(format string, args ...any) {
	_ = c.out.Flush() // out keeps the error
	fmt.Fprintf(c.stderr, "berm: "+format+"\n", args...)
}

// printJSON prints v on one line. JSON leaves some characters bare that drive
// a terminal or reorder text, so those are escaped, in JSON's own way.
func (c *auditCall) printJSON(v any) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	text := strings.ToValidUTF8(strings.TrimSuffix(line.String(), "\n"), "\ufffd")
	if termsafe.Line(text) == text {
		c.printf("%s\n", text)
		return nil
	}
	for _, r := range text {
		if s := string(r); termsafe.Line(s) == s {
			c.printf("%s", s)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			c.printf(`\u%04x`, unit)
		}
	}
	c.printf("\n")
	return nil
}

// WriteSafeJSON writes JSON on one line, with nothing in it that could drive a terminal.
func WriteSafeJSON(w io.Writer, text json.RawMessage) error {
	c := &auditCall{out: bufio.NewWriter(w)}
	return errors.Join(c.printJSON(text), c.out.Flush())
}

func auditCompleteID(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	const most = 50
	store, err := auditStore()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ids, _ := store.IDs() // a shell has nowhere to show the error
	var matches []string
	for _, id := range append([]string{"last"}, ids...) {
		if strings.HasPrefix(id, prefix) && len(matches) < most {
			matches = append(matches, id)
		}
	}
	return matches, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

// auditShorten cuts text that is already escaped to at most n characters.
func auditShorten(text string, n int) string {
	if runes := []rune(text); len(runes) > n {
		return string(runes[:n-1]) + "…"
	}
	return text
}

func auditCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func auditSize(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}
