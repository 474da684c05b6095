package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// maxWatched bounds the folders of one recursive watch.
const maxWatched = 8192

var changes = [...]struct {
	mask   uint32
	change guestwire.Change
}{
	{unix.IN_CREATE | unix.IN_MOVED_TO, guestwire.Created}, {unix.IN_MODIFY, guestwire.Written}, {unix.IN_DELETE, guestwire.Removed},
	{unix.IN_MOVED_FROM, guestwire.Renamed}, {unix.IN_ATTRIB, guestwire.Chmodded},
}

// A watcher tells the host of the changes in a folder.
type watcher struct {
	fileOp
	inotify *os.File
	folders map[int32]string
	upload  *uint32 // the cookie of the last upload's rename
}

func (f fileOp) watch() error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("the kernel gives no more watches: %w", err)
	}
	w := watcher{f, os.NewFile(uintptr(fd), "inotify"), map[int32]string{}, new(uint32)}
	defer w.inotify.Close()
	go func() {
		_, _, _ = f.ch.Recv() // the host says nothing more, and then hangs up
		w.inotify.Close()
	}()
	if err := f.as(func() error { return w.add(f.Path, nil) }); err != nil {
		return err
	}
	err = f.ch.SendMessage(&guestwire.Info{})
	for buf := make([]byte, 16<<10); err == nil; {
		var n int
		var found []*guestwire.Info
		if n, err = w.inotify.Read(buf); err == nil {
			err = f.as(func() error { return w.parse(buf[:n], &found) })
		}
		for _, info := range found {
			if err := f.ch.SendMessage(info); err != nil {
				return err
			}
		}
	}
	return err
}

// add watches a folder. What a new one holds already goes into found, as its events were missed.
func (w watcher) add(dir string, found *[]*guestwire.Info) error {
	if len(w.folders) >= maxWatched || found != nil && len(*found) > 4*maxWatched {
		return fmt.Errorf("it has more than %d folders, or too much arrived at once", maxWatched)
	}
	err := withFD(w.inotify, func(fd int) error {
		const mask = unix.IN_CREATE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_ATTRIB | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
		wd, err := unix.InotifyAddWatch(fd, "/"+resolveLinks(dir), mask)
		if err == nil {
			w.folders[int32(wd)] = dir
		}
		return err
	})
	switch {
	case errors.Is(err, unix.ENOSPC):
		return errors.New("the kernel gives no more watches")
	case err != nil && dir != w.Path:
		return nil // it has gone, or isn't this account's to see
	case errors.Is(err, unix.ENOTDIR):
		return invalid("it is not a folder")
	case err != nil || w.Depth <= 1:
		return err
	}
	names, _ := w.names(dir)
	for _, name := range names {
		if err := w.note(path.Join(dir, name), guestwire.Created, found); err != nil {
			return err
		}
	}
	return nil
}

func (w watcher) note(name string, change guestwire.Change, found *[]*guestwire.Info) error {
	info, err := w.describe(name)
	if err != nil || change == guestwire.Removed || change == guestwire.Renamed {
		info = &guestwire.Info{Path: name}
	}
	if info.Change = change; found != nil {
		*found = append(*found, info)
	}
	if w.Depth > 1 && change == guestwire.Created && info.Mode.IsDir() && info.Target == "" {
		return w.add(name, found)
	}
	return nil
}

func (w watcher) parse(events []byte, found *[]*guestwire.Info) error {
	for len(events) >= unix.SizeofInotifyEvent {
		wd, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
		cookie := binary.NativeEndian.Uint32(events[8:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
		name := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")
		events = events[end:]
		switch {
		case mask&unix.IN_Q_OVERFLOW != 0:
			return errors.New("changes came faster than they were read, and some were lost")
		case mask&unix.IN_IGNORED != 0:
			delete(w.folders, wd)
		}
		// An upload that replaces a file is shown as the write that it stands for.
		if strings.HasPrefix(name, uploadPrefix) {
			if mask&unix.IN_MOVED_FROM != 0 {
				*w.upload = cookie
			}
			continue
		} else if mask&unix.IN_MOVED_TO != 0 && cookie == *w.upload {
			mask = unix.IN_MODIFY
		}
		for _, c := range changes {
			if mask&c.mask != 0 && name != "" && w.folders[wd] != "" {
				if err := w.note(path.Join(w.folders[wd], name), c.change, found); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
