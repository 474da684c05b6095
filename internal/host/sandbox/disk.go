package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// diskTimeout bounds a save or a load, so that a guest that trickles can't hold its caller.
const diskTimeout = 30 * time.Minute

// SaveDisk writes how the sandbox's files differ from its image's, for [Options.Disk]. Commands
// go on running meanwhile. What it wrote is of no use if it fails.
func (ts *Transfers) SaveDisk(ctx context.Context, w io.Writer) error {
	return ts.save(ctx, w, &guestwire.Disk{}, 0)
}

// Export is like SaveDisk, but writes the image's files too, which may take up to imageSize bytes. With
// a pattern it writes only what that matches. [guestwire.ReadDisk] reads the result.
func (ts *Transfers) Export(ctx context.Context, w io.Writer, pattern string, imageSize int64) error {
	return ts.save(ctx, w, &guestwire.Disk{Whole: true, Path: pattern}, imageSize)
}

func (ts *Transfers) save(ctx context.Context, w io.Writer, req *guestwire.Disk, imageSize int64) error {
	// A changed folder names the image's files in it too.
	const imageNames = 32 << 20
	bounded := &limitedReader{left: int64(ts.limits.Disk) + ts.plan.Ceilings.Inodes*namesPerFile + imageNames + imageSize,
		over: fmt.Errorf("the sandbox sent more than its %s disk can hold", ts.limits.Disk)}
	return ts.onDisk(ctx, guestwire.OpSaveDisk, req, audit.Copy{Direction: "out", From: cmp.Or(req.Path, "/"), To: "(saved disk)"}, func(ch *guestwire.Channel) error {
		bounded.Reader = ch.Data()
		if err := ts.copier.WriteDetached(ctx, w, bounded); err != nil {
			return err
		}
		return ch.RecvStatus()
	})
}

// Install adds what produce gives to a folder, as root, with its owners and modes. With rename it is
// one file, and dest is its name unless that is a folder. from is for the record.
func (ts *Transfers) Install(ctx context.Context, from, dest string, rename bool, produce func(func(*guestwire.Item) error) error) error {
	return ts.onDisk(ctx, guestwire.OpInstall, &guestwire.Disk{Path: dest, Rename: rename}, audit.Copy{Direction: "in", From: from, To: dest}, func(ch *guestwire.Channel) error {
		return ts.volumes.explainFull(endDisk(ch, guestwire.WriteDisk(ch, produce)))
	})
}

// endDisk follows the sending of one, which gave err.
func endDisk(ch *guestwire.Channel, err error) error {
	if err == nil {
		err = ch.Send(guestwire.KindEnd, nil)
	}
	if err == nil || errors.Is(err, guestwire.ErrClosed) { // a guest that gives up says why
		err = ch.RecvStatus()
	}
	return err
}

// CheckHostFile returns what refuses the host's files that must not enter a sandbox with these options.
func CheckHostFile(o Options) func(*os.File) error {
	list := findPrivate(o.Home, o.Policy)
	return func(f *os.File) error {
		if err := list.CheckFile(f); err != nil {
			return err
		}
		return list.CheckOutside(hostcopy.Resolve(f.Name()), hostcopy.Within)
	}
}

func (ts *Transfers) onDisk(ctx context.Context, op guestwire.Op, req *guestwire.Disk, event audit.Copy, talk func(*guestwire.Channel) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, diskTimeout, errors.New("the sandbox was too slow"))
	defer cancel()
	if err := ts.acquire(ctx, ts.fileOps); err != nil {
		return err
	}
	defer func() { <-ts.fileOps }()
	if err := ts.begin(); err != nil {
		return err
	}
	defer ts.busy.Done()
	if err := ts.log.Record(event); err != nil {
		return err
	}
	if err := ts.withChannel(ctx, op, req, talk); err != nil && op == guestwire.OpSaveDisk {
		return ts.fail(fmt.Errorf("can't save the sandbox's files: %w", err))
	} else if err != nil {
		return ts.fail(err)
	}
	return nil
}

// loadDisk applies a saved disk to a machine that is not yet claimed. If that fails, it destroys the machine.
func (m *machine) loadDisk(ctx context.Context, r io.Reader) error {
	err := m.step(ctx, diskTimeout, func() error {
		ch, err := m.conn.Open(guestwire.OpLoadDisk, &guestwire.Disk{})
		if err != nil {
			return err
		}
		defer ch.Close()
		if err = endDisk(ch, hostcopy.CopyAll(ch, r)); err != nil && !errors.Is(err, guestwire.ErrLost) {
			return startRefusal{untrusted{err}}
		}
		return err
	})
	if errors.Is(err, syscall.ENOSPC) {
		return errhint.With(fmt.Errorf("the saved disk doesn't fit in the sandbox's: %w", syscall.ENOSPC), "Raise --disk, or limits.disk in the policy.")
	} else if err != nil {
		return fmt.Errorf("loading the saved disk: %w", err)
	}
	return nil
}

// loadDiskFile is like loadDisk, for [Options.Disk].
func (m *machine) loadDiskFile(ctx context.Context, name string) error {
	f, err := os.Open(name)
	if err != nil {
		return errors.Join(fmt.Errorf("loading the saved disk: %w", err), m.Destroy())
	}
	defer f.Close()
	return m.loadDisk(ctx, f)
}
