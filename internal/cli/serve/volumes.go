package serve

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/volume"
)

func (s *serve) volumeFlags(cmd *cobra.Command) {
	fl, v := cmd.Flags(), &s.Volumes
	*v = fleet.VolumeConfig{Quota: volume.DefaultQuota, SaveEvery: policy.Duration(fleet.DefaultSaveEvery)}
	fl.IntVar(&v.Volumes, "max-volumes", v.Volumes, "let each tenant have `N` volumes")
	fl.String("volume-size", "", fmt.Sprintf("let each volume hold this `SIZE` (default %s)", v.Bytes))
	fl.Int64Var(&v.Files, "volume-files", v.Files, "let each volume hold `N` files, folders and links")
	fl.String("volume-save", "", fmt.Sprintf("where a volume is a copy, also save what background processes change after each `TIME` (default %s)", v.SaveEvery))
	fl.BoolVar(&v.Copy, "volume-copies", false, "make every volume a copy on its sandbox's disk, so that no sandbox has a FUSE mount")
}

func (s *serve) configureVolumes(cmd *cobra.Command) error {
	v := &s.Volumes
	err := errors.Join(cli.ParseFlag(cmd, "volume-size", &v.Bytes, policy.ParseSize), cli.ParseFlag(cmd, "volume-save", &v.SaveEvery, policy.ParseDuration))
	if err == nil && (v.Volumes < 1 || v.Bytes < 1 || v.Files < 1 || v.SaveEvery < 1) {
		return errors.New("--max-volumes, --volume-size, --volume-files and --volume-save must be above 0")
	}
	return err
}
