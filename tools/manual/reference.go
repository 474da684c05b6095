package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

const regenerate = "go run ./tools/manual -reference docs/reference/commands.md"

const preamble = `<!-- Generated from the commands' help. Don't edit it; run: ` + regenerate + ` -->

# Commands

This page is generated from the code, and has the same text as ` + "`berm COMMAND --help`" + ` and the man pages.
[Policy file](policy.md#syntax) describes how to write sizes and durations. To set up your shell's completion, see
` + "`berm completion --help`" + `.

`

// prose escapes the characters of plain text that Markdown would interpret, in a table too.
var prose = strings.NewReplacer("*", `\*`, "<", `\<`, "[", `\[`, "|", `\|`, "$", `\$`)

// reference returns a Markdown page with a section for each command below root.
func reference(root *cobra.Command) string {
	var page strings.Builder
	page.WriteString(preamble)
	writeIndex(&page, root)
	writeSections(&page, root, "##")
	return strings.TrimSpace(page.String()) + "\n"
}

func subcommands(parent *cobra.Command) (available []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			available = append(available, cmd)
		}
	}
	return available
}

func writeIndex(page *strings.Builder, parent *cobra.Command) {
	page.WriteString("| Command | Purpose |\n|---|---|\n")
	for _, cmd := range subcommands(parent) {
		path := cmd.CommandPath()
		fmt.Fprintf(page, "| [`%s`](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), prose.Replace(cmd.Short))
	}
	page.WriteString("\n")
}

func writeSections(page *strings.Builder, parent *cobra.Command, heading string) {
	for _, cmd := range subcommands(parent) {
		description := cmd.Long
		if description == "" {
			description = cmd.Short + "."
		}
		fmt.Fprintf(page, "%s %s\n\n%s\n\n", heading, cmd.CommandPath(), prose.Replace(description))
		if cmd.HasAvailableSubCommands() {
			writeIndex(page, cmd)
		} else {
			fmt.Fprintf(page, "```text\n%s\n```\n\n", cmd.UseLine())
		}
		if len(cmd.Aliases) > 0 {
			fmt.Fprintf(page, "Alias: `%s`.\n\n", strings.Join(cmd.Aliases, "`, `"))
		}
		writeFlags(page, cmd)
		if cmd.HasExample() {
			fmt.Fprintf(page, "Examples:\n\n```sh%s\n```\n\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
		}
		writeSections(page, cmd, heading+"#")
	}
}

// writeFlags makes a table of the lines that --help prints, so that the two agree on
// defaults and on which flags are hidden. Two or more spaces separate a line's columns.
func writeFlags(page *strings.Builder, cmd *cobra.Command) {
	usages := cmd.LocalFlags().FlagUsages() + cmd.InheritedFlags().FlagUsages()
	if usages == "" {
		return
	}
	page.WriteString("| Flag | Meaning |\n|---|---|\n")
	for line := range strings.Lines(usages) {
		flag, meaning, _ := strings.Cut(strings.TrimSpace(line), "  ")
		fmt.Fprintf(page, "| `%s` | %s |\n", strings.ReplaceAll(flag, "|", `\|`), prose.Replace(strings.TrimSpace(meaning)))
	}
	page.WriteString("\n")
}
