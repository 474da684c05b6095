package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// A Listing prints things as a table, or one a line as JSON.
type Listing struct{ json bool }

// Register adds --json.
func (l *Listing) Register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&l.json, "json", false, "print one JSON object on each line")
}

// PrintList says none of an empty list, unless JSON was asked for.
func PrintList[T any](l Listing, w io.Writer, list []T, none, heading string, row func(T) []string) error {
	if l.json {
		for _, one := range list {
			if err := WriteJSON(w, one); err != nil {
				return err
			}
		}
		return nil
	} else if len(list) == 0 {
		Say("%s", none)
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(heading, " ", "\t"))
	for _, one := range list {
		cells := row(one)
		for i, cell := range cells {
			cells[i] = cmp.Or(termsafe.Line(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
