package agent

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// add fails in silence. The image or a mount may be read-only there, and the worst
// that comes of it is a client that doesn't find or trust the gateway.
func add(a guestwire.FileAppend) {
	flags := unix.O_WRONLY | unix.O_APPEND | unix.O_NONBLOCK | unix.O_CLOEXEC
	if a.Create {
		flags |= unix.O_CREAT
	}
	fd, err := unix.Open(a.Path, flags, 0o644)
	if err != nil && a.Create && os.MkdirAll(path.Dir(a.Path), 0o755) == nil {
		fd, err = unix.Open(a.Path, flags, 0o644)
	}
	if err == nil {
		_, _ = unix.Write(fd, []byte(a.Text))
		unix.Close(fd)
	}
}
