// Command berm-service is berm with the commands that need HTTP, SQLite or MCP. berm
// becomes it for those, so that `berm run` pays for none of their libraries.
package main

import (
	"os"

	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/cli/serve"
)

func main() { os.Exit(local.Main(os.Args[1:], serve.Service(nil))) }
