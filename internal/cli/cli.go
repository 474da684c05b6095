// Package cli is berm's command line. It parses flags and prints results; every
// decision is made below it. It trusts its user, and escapes all other text that
// it prints as its own.
package cli

import (
	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli/front"
	"github.com/berm-sandbox/berm/internal/companion"
)

// Main runs berm with the given arguments, and returns its exit status. Only berm-service has more commands.
func Main(args []string, more ...*cobra.Command) int {
	if more == nil && asksAboutServed(args) {
		Say("%v", Become(companion.Service))
		return 1
	}
	return front.Execute(Root(more...), args)
}

// Root returns the tree of commands.
func Root(more ...*cobra.Command) *cobra.Command {
	root := front.Root()
	root.AddCommand(runCommand(), planCommand(), policyCommand(), doctorCommand(), setupCommand(), auditCommand(), imageCommand(), jwksCommand())
	addServed(root, more)
	return root
}

// What all commands say, and how they end, is the same on every system.
var (
	Say       = front.Say
	WriteJSON = front.WriteJSON
	Takes     = front.Takes
	exitWith  = front.ExitWith
)
