package remote

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/cli"
)

func (find HostFinder) consoleCommand() *cobra.Command {
	r := server{find: find}
	cmd := &cobra.Command{
		Use: "console",
		Long: `Print a link that signs one browser in to the server's web console, which has its
sandboxes, their records and plans, and the calls that wait for approval. The link
works once, within five minutes.

It uses the key in BERM_OPERATOR_KEY or, on the server's own host, the state folder's.`,
		Example: `  berm serve &
  berm console
  BERM_OPERATOR_KEY=... berm console --server https://sandboxes.example.com`,
		Args: cli.ArgsOrUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := r.connect(cmd, Operator)
			if err != nil && errors.Is(err, r.host.NoServer) && r.host.Await != nil { // as just after `berm serve &`
				if err = r.host.Await(); err == nil {
					c, err = r.connect(cmd, Operator)
				}
			}
			if err != nil {
				return err
			}
			link, err := c.ConsoleLink(cmd.Context())
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), termsafe.Line(link.URL))
			}
			return err
		},
	}
	r.register(cmd)
	return cmd
}
