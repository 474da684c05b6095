// Command manual writes berm's man pages and completions, as they go in a prefix's share/.
// Both come from the commands themselves. SOURCE_DATE_EPOCH dates the pages.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/cli/serve"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual FOLDER")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(share string) (err error) {
	in := func(dir, name string) string {
		err = errors.Join(err, os.MkdirAll(filepath.Join(share, dir), 0o755))
		return filepath.Join(share, dir, name)
	}
	bash, zsh, fish := in("bash-completion/completions", "berm"), in("zsh/site-functions", "_berm"), in("fish/vendor_completions.d", "berm.fish")
	man, root := in("man/man1", ""), local.Root(serve.Service(nil))
	root.DisableAutoGenTag = true
	escape(root)
	return errors.Join(err, root.GenBashCompletionFileV2(bash, true), root.GenZshCompletionFile(zsh), root.GenFishCompletionFile(fish, true),
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "berm", Manual: "berm"}, man))
}

// The help is plain text, which cobra takes for Markdown.
var markdown = strings.NewReplacer("*", `\*`, "<", `\<`, "[", `\[`, "_", `\_`)

func escape(cmd *cobra.Command) {
	cmd.Long = markdown.Replace(cmd.Long)
	for _, below := range cmd.Commands() {
		escape(below)
	}
}
