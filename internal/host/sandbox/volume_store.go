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

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// DiskFailed reports whether an error is of the host's disk, so that the same call may work later.
func DiskFailed(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err) // an error of the guest's is never one
	return slices.Contains([]syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EROFS}, errno)
}

// Store waits until all that has been changed in the sandbox's volumes is on the host's disk. Each command,
// snippet and change to a file ends with it.
func (vs *Volumes) Store() error {
	if len(vs.all) == 0 {
		return nil
	}
	defer vs.activity.housekeeping()()
	if !vs.HasCopies() {
		return vs.store(false)
	}
	err := vs.workload.stop()
	if err == nil {
		err = vs.store(false)
	}
	resumeErr := vs.workload.resume() // if the sandbox has ended, this repeats why
	return cmp.Or(err, resumeErr)
}

// store is the last before a pause or a close, or not. The last doesn't mind a volume that has gone over its quota, as that is stored all the same.
func (vs *Volumes) store(last bool) (failures error) {
	if len(vs.all) == 0 {
		return nil
	} else if err := vs.begin(); err != nil {
		return err
	}
	defer vs.busy.Done()
	vs.storing.Lock()
	defer vs.storing.Unlock()
	// A guest that trickles must not put off its own end.
	ctx, cancel := context.WithCancelCause(vs.life)
	defer cancel(nil)
	defer vs.at(vs.now().Add(time.Minute+time.Duration(vs.limits.Disk>>20)*100*time.Millisecond), func() { cancel(errors.New("the sandbox was too slow")) })()
	for _, a := range vs.all {
		var err error
		if a.live != nil {
			err = vs.syncLive(ctx, a)
		} else {
			err = vs.saveCopy(ctx, a)
		}
		switch {
		case errors.Is(err, volumemount.ErrOverQuota):
			if err = vs.fail(err); !last {
				failures = errors.Join(failures, err)
			}
		case err != nil && vs.life.Err() != nil:
			return err
		case err != nil:
			failures = errors.Join(failures, vs.fail(notStored{a.Name, err}))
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

// ErrorCode keeps the guest's "not found" from passing for that of a path that a client asked for.
func (n notStored) ErrorCode() errcode.Code {
	if DiskFailed(n.why) {
		return errcode.NoSpace
	}
	return errcode.Conflict
}

func (n notStored) Is(target error) bool { return target == n.ErrorCode().Standard() }

// Unwrap returns only a failure of the host's disk.
func (n notStored) Unwrap() error {
	if DiskFailed(n.why) {
		return n.why
	}
	return nil
}

func (vs *Volumes) syncLive(ctx context.Context, a *attachment) error {
	if a.live.Writing() {
		if err := vs.withChannel(ctx, guestwire.OpFlushFolder, &guestwire.Folder{Path: a.Path}, func(*guestwire.Channel) error { return nil }); err != nil {
			return err
		}
	}
	written, err := a.live.Sync()
	if err != nil || len(written) == 0 {
		return err
	}
	err = vs.log.Record(audit.Copy{Direction: "out", From: a.Path, To: "volume " + a.Name})
	for i := 0; i < len(written) && err == nil; i++ {
		err = vs.log.Record(audit.File{Direction: "out", Path: path.Join(a.Path, written[i]), Kind: "changed"})
	}
	return err
}

// nextSave numbers one. No guest knows the number yet.
func nextSave() int64 { return rand.Int64N(1<<62) + 1 }

var patternCharacter = regexp.MustCompile(`[*?[\\]`)

// saveCopy stores what has changed since the last save. The workload must be stopped.
func (vs *Volumes) saveCopy(ctx context.Context, a *attachment) error {
	next := nextSave()
	op, request, depth := guestwire.OpSaveFolder, guestwire.Message(&guestwire.Folder{Path: a.Path, Base: a.base, Next: next}), 0
	if vs.machine.oldGuest { // it can only send all of the folder, one level down
		op, request, depth = guestwire.OpSaveDisk, &guestwire.Disk{Whole: true, Path: patternCharacter.ReplaceAllString(a.Path, `\$0`)}, 1
	}
	var overQuota error
	err := vs.withChannel(ctx, op, request, func(ch *guestwire.Channel) error {
		stream := bufio.NewReader(ch.Data())
		if _, err := stream.Peek(1); errors.Is(err, io.EOF) {
			return ch.RecvStatus()
		}
		if err := vs.log.Record(audit.Copy{Direction: "out", From: a.Path, To: "volume " + a.Name}); err != nil {
			return err
		}
		// Under gVisor only the outer cap bounds the number of files.
		capacity := volumemount.Usage{Bytes: int64(vs.limits.Disk), Files: 4 * vs.plan.Ceilings.Inodes}
		err := a.Save(capacity, func(put func(*guestwire.Item) error) error {
			return readCopy(ch, stream, depth, vs.recordingItems(a.Path, put))
		})
		if errors.Is(err, volumemount.ErrOverQuota) {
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
func (vs *Volumes) recordingItems(top string, put func(*guestwire.Item) error) func(*guestwire.Item) error {
	parts, left := []string{top}, volumemount.FewFiles
	return func(item *guestwire.Item) error {
		if item.Kind != guestwire.ItemExtent && item.Depth > 0 {
			parts = append(parts[:item.Depth], item.Name)
		}
		if item.Kind == guestwire.ItemFile && left > 0 {
			left--
			if err := vs.log.Record(audit.File{Direction: "out", Path: path.Join(parts...), Kind: "changed"}); err != nil {
				return err
			}
		}
		return put(item)
	}
}
