package gvisor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/snapshot"
)

// savedGuest is in a snapshot because its memory maps that very file, whichever berm restores it.
const savedGuest = snapshot.Memory + "/berm-guest"

// Runtime implements [tier.Restorer].
func (t *Tier) Runtime() string {
	r, _ := t.findRunsc() // with none, there is no offer
	return "runsc " + r.version
}

type instance struct{ *launcher.Instance }

// Save implements [tier.Saver]. It asks as `runsc checkpoint` does, which would itself
// have to run in the jail. gVisor is given three empty files, and no folder.
func (in instance) Save(ctx context.Context, w *snapshot.Writer) error {
	var files []*os.File
	for _, part := range []string{"checkpoint.img", "pages_meta.img", "pages.img"} {
		f, err := w.File(snapshot.Memory + "/" + part)
		if err != nil {
			return err
		}
		files = append(files, f)
	}
	control, err := in.Dial(stateDir + "/runsc-" + name + ".sock")
	if err != nil {
		return fmt.Errorf("reaching runsc: %w", err)
	}
	defer control.Close()
	defer context.AfterFunc(ctx, func() { control.Close() })()
	const call = `{"method": "containerManager.Checkpoint", "arg": {"metadata": {"compression": "none"}, "have_pages_file": true, "Resume": true}}`
	var reply struct {
		Success bool
		Err     string
	}
	if err = launcher.SendFiles(control, []byte(call), files...); err == nil {
		err = json.NewDecoder(io.LimitReader(control, 1<<20)).Decode(&reply)
	}
	if err != nil {
		return fmt.Errorf("asking runsc for a checkpoint: %w", cmp.Or(context.Cause(ctx), err))
	} else if !reply.Success {
		return fmt.Errorf("runsc could not make a checkpoint: %.300s", termsafe.Line(reply.Err))
	}
	return w.Copy(savedGuest, in.Guest())
}
