package volume

import "os"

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
	Attach(l *Lease, held []Held) error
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
