package local

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/image"
)

func setupCommand() *cobra.Command {
	r := image.Request{Verb: image.PrepareKernel}
	var on string
	vm := &cobra.Command{
		Use:   "microvm",
		Short: "Prepare the guest kernel and an image's disk, and try a VM",
		Long: `Fetch Debian's cloud kernel with apt, or take the one that you name, and unpack it
and its drivers into $BERM_HOME/vm. Then boot it, and if that works, get the image
ready: "base" is built if it hasn't been. Nothing is installed on the host.

Run it again to use a newer kernel, or after a change to the host's KVM.`,
		Example: `  berm setup microvm
  berm setup microvm --kernel linux-image-6.12.48+deb13-cloud-amd64.deb
  berm setup microvm --kernel vmlinux --modules lib/modules/6.12.48`,
		Args: cli.ArgsOrUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			for _, name := range []string{"kernel", "modules", "image"} {
				if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
					return fmt.Errorf("--%s was given an empty value", name)
				}
			}
			if r.Path == "" && r.Modules != "" {
				return errors.New("--modules goes with --kernel")
			}
			if r.Home, err = audit.DefaultHome(); err != nil {
				return err
			}
			ctx, stopped := cli.Interruptible()
			ready, err := sandbox.SetUpVMs(ctx, r, on, cmd.ErrOrStderr())
			if err = cmp.Or(stopped(nil), err); err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "the microvm tier is ready:", ready)
			}
			return err
		},
	}
	vm.Flags().StringVar(&r.Path, "kernel", "", "a vmlinux, a bzImage or a .deb in this `FILE`, in place of Debian's")
	vm.Flags().StringVar(&r.Modules, "modules", "", "the `FOLDER` of that kernel's modules (default: the host's, for its release)")
	vm.Flags().StringVar(&r.Suite, "suite", "", "the `NAME` of a Debian release (default: the host's, or else trixie)")
	vm.Flags().StringVar(&r.Mirror, "mirror", "", "get Debian's packages from this `URL` alone")
	vm.Flags().StringVar(&on, "image", image.BaseName, "the `NAME` of the image to get ready")
	cmd := &cobra.Command{Use: "setup", Short: "Set up a tier before its first use", Example: "  berm setup microvm", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(vm)
	return cmd
}
