package local

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/base/version"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

type finding struct {
	Available bool     `json:"available"`
	Detail    string   `json:"detail"`
	Weaker    []string `json:"weaker,omitempty"`
	Remedy    string   `json:"remedy,omitempty"`
}

type diagnosis struct {
	Version string                `json:"version"`
	State   finding               `json:"state"`
	Tiers   map[plan.Tier]finding `json:"tiers"`
}

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what works on this host, and how to fix what doesn't",
		Long: `Try each tier by running a command in it, and check the state folder.
The exit status is 1 if berm can't run anything here.`,
		Example: "  berm doctor\n  berm doctor --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			request, err := sandbox.Request(cmd.Context(), sandbox.Options{})
			if err != nil {
				return err
			}
			d := diagnosis{Version: version.String(), State: checkState(), Tiers: map[plan.Tier]finding{}}
			usable := false
			for _, o := range request.Offers {
				d.Tiers[o.Tier] = finding{o.Available, o.Detail, o.Shortfalls(), o.Remedy}
				usable = usable || o.Available
			}
			if asJSON {
				err = cli.WriteJSON(cmd.OutOrStdout(), d)
			} else {
				err = d.writeText(cmd.OutOrStdout())
			}
			if err == nil && (!usable || !d.State.Available) {
				return cli.ExitWith(1, nil)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

func checkState() finding {
	home, err := audit.DefaultHome()
	for dir := home; err == nil; dir = filepath.Dir(dir) {
		if err = unix.Access(dir+"/.", unix.W_OK); err == nil {
			return finding{Available: true, Detail: home}
		} else if errors.Is(err, os.ErrNotExist) {
			err = nil // the first run makes it
		}
	}
	return finding{Detail: fmt.Sprintf("%s: %v", home, err), Remedy: "Nothing runs without a record. Set BERM_HOME to a folder that you can write."}
}

func (d diagnosis) writeText(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "berm %s\n\n", d.Version)
	row := func(name string, f finding) {
		status := "no"
		if f.Available {
			status = "ok"
		}
		fmt.Fprintf(&b, "%-10s %s  %s\n", name, status, f.Detail)
		for line := range strings.Lines(strings.Join(append(f.Weaker, f.Remedy), "\n")) {
			fmt.Fprintf(&b, "%15s%s\n", "", strings.TrimSuffix(line, "\n"))
		}
	}
	row("state", d.State)
	for _, name := range []plan.Tier{plan.WASM, plan.Container, plan.GVisor, plan.MicroVM} {
		row(string(name), d.Tiers[name])
	}
	_, err := io.WriteString(w, termsafe.Text(b.String()))
	return err
}
