package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/server/volume"
)

// DiskFailed reports whether an error is of the host's disk, so that the same call may work later.
func DiskFailed(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err) // an error of the guest's is never one
	return slices.Contains([]syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EROFS}, errno)
}

// StoreVolumes waits until all that has been changed in the sandbox's volumes is on the host's disk. Each command,
// snippet and change to a file ends with it.
func (s *Sandbox) StoreVolumes() error {
	if len(s.volumes) == 0 {
		return nil
	}
	defer s.activity.housekeeping()()
	if !s.CopiesVolumes() {
		return s.storeVolumes(false)
	}
	err := s.stopWorkload()
	if err == nil {
		err = s.storeVolumes(false)
	}
	return cmp.Or(err, s.continueWorkload())
}

// FinishCopies stops the workload for good, and stores the volumes that are copies. It comes before a close, which stores the others.
func (s *Sandbox) FinishCopies() error {
	if !s.CopiesVolumes() {
		return nil
	}
	s.Thaw()
	if err := s.stopWorkload(); err != nil {
		return err
	}
	return s.storeVolumes(true)
}

// storeVolumes is the last before a pause or a close, or not. The last doesn't mind a volume that has gone over its quota, as that is stored all the same.
func (s *Sandbox) storeVolumes(last bool) (failures error) {
	if len(s.volumes) == 0 {
		return nil
	} else if err := s.begin(); err != nil {
		return err
	}
	defer s.busy.Done()
	s.storing.Lock()
	defer s.storing.Unlock()
	// A guest that trickles must not put off its own end.
	ctx, cancel := context.WithCancelCause(s.life)
	defer cancel(nil)
	defer s.at(s.now().Add(time.Minute+time.Duration(s.limits.Disk>>20)*100*time.Millisecond), func() { cancel(errors.New("the sandbox was too slow")) })()
	for _, a := range s.volumes {
		var err error
		if a.live != nil {
			err = s.syncLive(ctx, a)
		} else {
			err = s.saveCopy(ctx, a)
		}
		switch {
		case errors.Is(err, volume.ErrOverQuota):
			if err = s.fail(err); !last {
				failures = errors.Join(failures, err)
			}
		case err != nil && s.life.Err() != nil:
			return err
		case err != nil:
			failures = errors.Join(failures, s.fail(notStored{a.Name, err}))
		}
	}
	return failures
}

// notStored is the error for a volume that lacks the sandbox's last changes.
type notStored struct {
	name string
	why  error
}

func (n notStored) Error() string {
	return fmt.Sprintf("the volume %s was not saved, and keeps what it had: %v", n.name, n.why)
}

// Unwrap keeps the guest's "not found" from passing for that of a path that a client asked for.
func (n notStored) Unwrap() []error {
	if DiskFailed(n.why) {
		return []error{&guestwire.Status{Code: guestwire.NoSpace}, n.why}
	}
	return []error{&guestwire.Status{Code: guestwire.Exists}}
}

func (s *Sandbox) syncLive(ctx context.Context, a *attachment) error {
	if a.live.Writing() {
		if err := s.converse(ctx, guestwire.OpFlushFolder, &guestwire.Folder{Path: a.Path}, func(*guestwire.Channel) error { return nil }); err != nil {
			return err
		}
	}
	written, err := a.live.Sync()
	if err != nil || len(written) == 0 {
		return err
	}
	err = s.log.Record(audit.Copy{Direction: "out", From: a.Path, To: "volume " + a.Name})
	for i := 0; i < len(written) && err == nil; i++ {
		err = s.log.Record(audit.File{Direction: "out", Path: path.Join(a.Path, written[i]), Kind: "changed"})
	}
	return err
}

// nextSave numbers one. No guest knows the number yet.
func nextSave() int64 { return rand.Int64N(1<<62) + 1 }

var patternCharacter = regexp.MustCompile(`[*?[\\]`)

// saveCopy stores what has changed since the last save. The workload must be stopped.
func (s *Sandbox) saveCopy(ctx context.Context, a *attachment) error {
	next := nextSave()
	op, request, depth := guestwire.OpSaveFolder, guestwire.Message(&guestwire.Folder{Path: a.Path, Base: a.base, Next: next}), 0
	if s.machine.oldGuest { // it can only send all of the folder, one level down
		op, request, depth = guestwire.OpSaveDisk, &guestwire.Disk{Whole: true, Path: patternCharacter.ReplaceAllString(a.Path, `\$0`)}, 1
	}
	var overQuota error
	err := s.converse(ctx, op, request, func(ch *guestwire.Channel) error {
		stream := bufio.NewReader(ch.Data())
		if _, err := stream.Peek(1); errors.Is(err, io.EOF) {
			return ch.RecvStatus()
		}
		if err := s.log.Record(audit.Copy{Direction: "out", From: a.Path, To: "volume " + a.Name}); err != nil {
			return err
		}
		// Under gVisor only the outer cap bounds the number of files.
		capacity := volume.Usage{Bytes: int64(s.limits.Disk), Files: 4 * s.plan.Ceilings.Inodes}
		err := a.Save(capacity, func(put func(*guestwire.Item) error) error {
			return readCopy(ch, stream, depth, s.recordingItems(a.Path, put))
		})
		if errors.Is(err, volume.ErrOverQuota) {
			overQuota, err = err, nil
		}
		return err
	})
	if err != nil {
		return err
	}
	a.base = next
	return overQuota
}

// readCopy gives put the items of the folder that is at a depth of the stream. It fails unless the guest says that it sent them all.
func readCopy(ch *guestwire.Channel, stream io.Reader, depth int, put func(*guestwire.Item) error) error {
	tops := 0
	err := guestwire.ReadDisk(stream, func(item *guestwire.Item) error {
		if item.Kind == guestwire.ItemExtent {
			return put(item)
		}
		if item.Depth -= depth; item.Depth == 0 {
			if tops++; tops > 1 || item.Kind != guestwire.ItemFolder {
				return errors.New("it is no longer a folder")
			}
		} else if item.Depth < 0 {
			return nil
		}
		return put(item)
	})
	if err != nil && !errors.Is(err, guestwire.ErrDamagedDisk) {
		return err
	}
	if _, endErr := io.ReadFull(stream, make([]byte, 1)); !errors.Is(endErr, io.EOF) {
		return cmp.Or(err, endErr, guestwire.ErrDamagedDisk)
	}
	return cmp.Or(ch.RecvStatus(), err) // a guest that gives up says why
}

// recordingItems adds a line to the record for each of the first few files that a save changes.
func (s *Sandbox) recordingItems(top string, put func(*guestwire.Item) error) func(*guestwire.Item) error {
	parts, left := []string{top}, volume.FewFiles
	return func(item *guestwire.Item) error {
		if item.Kind != guestwire.ItemExtent && item.Depth > 0 {
			parts = append(parts[:item.Depth], item.Name)
		}
		if item.Kind == guestwire.ItemFile && left > 0 {
			left--
			if err := s.log.Record(audit.File{Direction: "out", Path: path.Join(parts...), Kind: "changed"}); err != nil {
				return err
			}
		}
		return put(item)
	}
}
