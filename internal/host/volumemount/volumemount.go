// Package volumemount says what a sandbox needs of a volume and of its live mount. The server's
// packages volume and livefs provide both, so code that only runs a sandbox links neither.
package volumemount

import (
	"errors"
	"os"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A Usage is what counts against a quota. Each name is a file, and the bytes of a hard-linked file count once.
type Usage struct{ Bytes, Files int64 }

// ErrOverQuota is matched by the error of a save that stored everything, and so took the volume over its quota.
var ErrOverQuota = errors.New("its files were kept")

// FewFiles is how many are synced one by one. For more it is quicker to sync their whole filesystem.
const FewFiles = 64

// A Lease is one sandbox's sole right to change a volume.
type Lease interface {
	// Describe says which volume it is.
	Describe() Description
	// SetTag restores the [Description.Tag] that a resumed sandbox had before.
	SetTag(string)
	Usage() (Usage, error)
	// Stamp returns a string that changes whenever the content does.
	Stamp() (string, error)
	// Export gives put the content, as the items of a saved disk.
	Export(put func(*guestwire.Item) error) error
	// Save replaces the content with what produce gives, or else changes nothing. It may go over the quota by up to capacity.
	Save(capacity Usage, produce func(put func(*guestwire.Item) error) error) error
}

// A Description says which volume a lease is on.
type Description struct {
	ID, Name string
	// Tag marks the owners and modes that only this sandbox sees.
	Tag string
	// Private says that the content is a clone's own copy, which is deleted with the lease.
	Private bool
	Quota   Usage
}

// A Device is the host's end of a FUSE mount in a sandbox.
type Device struct {
	File *os.File
	// User is the id that the sandbox's user has on the mount.
	User uint32
	// Proxied says that every request comes from gVisor, which checks permissions and sets each new file's owner itself.
	Proxied bool
}

// A Held is a file or a folder that a sandbox has open.
type Held struct {
	Path []byte `json:"path"` // which need not be UTF-8
	Dir  bool   `json:"dir,omitempty"`
}

// A Mount serves one live mount. It is an empty, read-only folder until it is given a volume, so its sandbox can wait in a pool.
type Mount interface {
	// Serve takes over the device, and answers it in the background until the sandbox has gone.
	Serve(Device) error
	// Attach shows a volume. It may come before Serve. Whatever of held is missing gets a stand-in, without which
	// gVisor could not restore the processes that had it open.
	Attach(l Lease, held []Held) error
	// StandIns lists them, each before its folder. The guest must remove them before the workload goes on.
	StandIns() []string
	// Held lists what is open, and Writing reports whether any of that is open for writing.
	Held() []Held
	Writing() bool
	// Sync waits until every change so far is on the disk. It returns the first few files that were written since the last call.
	Sync() (written []string, err error)
	// Detach is like Sync, and ends the use of the volume.
	Detach() error
}
