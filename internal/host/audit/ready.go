package audit

import (
	"errors"
	"io/fs"
	"os"
)

// readyRoom is the free space that [Ready] wants: enough for a task's first events.
const readyRoom = 32 << 10

// Ready says why a task's record couldn't be started now in the state folder home, if it
// couldn't. It reads the key, and writes a small file that it doesn't keep or sync.
func Ready(home string) error {
	s, err := Open(home)
	if err != nil {
		return err
	}
	if _, err := s.readKey(); err != nil && !errors.Is(err, fs.ErrNotExist) { // the first task makes it
		return err
	}
	if err := s.probeRoom(); err != nil {
		return s.unwritable(err)
	}
	return nil
}

// probeRoom writes, because statfs doesn't show a quota, a read-only mount or a lack of permission.
func (s *Store) probeRoom() error {
	if err := os.MkdirAll(s.partialDir(), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(s.partialDir(), "probe")
	if err != nil {
		return err
	}
	if err = os.Remove(f.Name()); err == nil {
		_, err = f.Write(make([]byte, readyRoom))
	}
	return errors.Join(err, f.Close())
}
