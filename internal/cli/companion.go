package cli

import (
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/companion"
)

// served has the commands that are in berm-service, and their summaries.
var served = map[string]string{
	"serve":     "Serve sandboxes to E2B's SDKs, MCP clients and berm itself",
	"env":       "Print the variables that point E2B's SDKs at the server",
	"key":       "Make, list and revoke the server's keys",
	"tenant":    "Set and list tenants' ceilings, quotas and budgets",
	"approvals": "List and answer the calls that wait for a person",
	"console":   "Print a link that signs you in to the server's web console",
	"mcp":       "Give an MCP client a sandbox, over stdio",
	"create":    "Start a sandbox on the server",
	"ls":        "List the server's sandboxes",
	"exec":      "Run a command in a sandbox on the server",
	"cp":        "Copy a file or tree to or from a sandbox on the server",
	"pause":     "Pause a sandbox on the server",
	"resume":    "Resume a paused sandbox",
	"fork":      "Start copies of a sandbox on the server",
	"snapshot":  "Make, list and delete snapshots of sandboxes",
	"kill":      "End sandboxes on the server",
	"verify":    "Show what sandboxes contain on this host, with harmless checks",
}

// addServed adds those commands or, if there are none, their names for the list in the help.
func addServed(root *cobra.Command, commands []*cobra.Command) {
	if commands == nil {
		for name := range served {
			commands = append(commands, &cobra.Command{Use: name, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error { return becomeService() }})
		}
	}
	root.AddGroup(&cobra.Group{ID: "local", Title: "On this host:"}, &cobra.Group{ID: "served", Title: "For agents, and with a server:"})
	for _, cmd := range root.Commands() {
		cmd.GroupID = "local"
	}
	for _, cmd := range commands {
		cmd.Short, cmd.GroupID = served[cmd.Name()], "served"
		if cmd.Name() == "verify" { // it is in berm-service only for its libraries
			cmd.GroupID = "local"
		}
	}
	root.AddCommand(commands...)
}

// asksAboutServed reports whether the arguments ask for one's help, or its completions.
func asksAboutServed(args []string) bool {
	return len(args) > 1 && slices.Contains([]string{"help", cobra.ShellCompRequestCmd, cobra.ShellCompNoDescRequestCmd}, args[0]) && served[args[1]] != ""
}

// becomeService returns only if it fails.
func becomeService() error {
	program, err := companion.Service.Find()
	if err != nil {
		return err
	}
	return fmt.Errorf("can't run %s: %w", program, syscall.Exec(program, os.Args, os.Environ()))
}
