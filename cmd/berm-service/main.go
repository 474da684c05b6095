// Command berm-service is berm with the commands that need HTTP, SQLite or MCP. berm
// becomes it for those, so that `berm run` pays for none of their libraries.
package main

import (
	"os"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/cli/served"
)

func main() {
	cli.BuildDockerfile = served.BuildDockerfile
	cli.ExportAudit = served.ExportAudit
	cli.PruneAudit = served.PruneAudit
	os.Exit(cli.Main(os.Args[1:], served.Commands()...))
}
