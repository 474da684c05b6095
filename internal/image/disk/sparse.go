package disk

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// spare is left free, as a full state folder would stop every sandbox's record.
const spare = 256 << 20

// A sparse file leaves holes for the zeros at its end.
type sparse struct {
	*os.File
	end, unchecked int64
}

func (s *sparse) Write(p []byte) (int, error) {
	at, err := s.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	fresh := at >= s.end
	if s.end = max(s.end, at+int64(len(p))); fresh && bytes.Count(p, []byte{0}) == len(p) {
		_, err := s.Seek(int64(len(p)), io.SeekCurrent)
		return len(p), err
	}
	var fs unix.Statfs_t
	if s.unchecked += int64(len(p)); s.unchecked > spare/8 && unix.Fstatfs(int(s.Fd()), &fs) == nil {
		if s.unchecked = 0; int64(fs.Bavail)*fs.Bsize < spare {
			return 0, fmt.Errorf("berm's state folder has under %d MiB left: %w", spare>>20, unix.ENOSPC)
		}
	}
	return s.File.Write(p)
}
