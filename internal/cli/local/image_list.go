package local

import (
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/image"
)

func imageListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the stored images",
		Example: `  berm image ls
  berm image ls --json | jq -r .digest`,
		Args:              cli.ArgsOrUsage(cobra.NoArgs),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, err := audit.DefaultHome()
			if err != nil {
				return err
			}
			images, unlisted := image.List(home)
			switch {
			case unlisted != nil && len(images) == 0:
				return unlisted
			case asJSON:
				for _, im := range images {
					if err := cli.WriteJSON(cmd.OutOrStdout(), im); err != nil {
						return err
					}
				}
				return unlisted
			case len(images) == 0:
				cli.Say("no images are stored; `berm image build base` makes the standard one")
				return nil
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tDIGEST\tSIZE\tORIGIN\tSTORED")
			for _, im := range images {
				digest, size := im.Digest, auditSize(im.Bytes)
				if im.Damaged {
					digest, size = "damaged", "-"
					cli.Say("an image is damaged; get it again, or: berm image rm %s", im.Name)
				}
				fmt.Fprintf(table, "%s\t%.19s\t%s\t%s\t%s\n", im.Name, digest, size, im.Origin, im.Stored.Local().Format(time.DateTime))
			}
			return errors.Join(table.Flush(), unlisted)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each image as a line of JSON")
	return cmd
}
