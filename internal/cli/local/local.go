// Package local is berm's command line. It parses flags and prints results; every
// decision is made below it. It trusts its user, and escapes all other text that
// it prints as its own.
package local

import (
	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/cli"
)

// Main runs berm with the given arguments, and returns its exit status. Only berm-service has more commands.
func Main(args []string, more ...*cobra.Command) int {
	if more == nil && asksAboutServed(args) {
		Say("%v", Become(binaries.Service))
		return 1
	}
	return cli.Execute(Root(more...), args)
}

// Root returns the tree of commands.
func Root(more ...*cobra.Command) *cobra.Command {
	root := cli.Root()
	root.AddCommand(runCommand(), planCommand(), policyCommand(), doctorCommand(), setupCommand(), auditCommand(), imageCommand(), jwksCommand())
	addServed(root, more)
	return root
}

// What all commands say, and how they end, is the same on every system.
var (
	Say       = cli.Say
	WriteJSON = cli.WriteJSON
	Takes     = cli.Takes
	exitWith  = cli.ExitWith
)
