package audit

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
)

const (
	// maxUnsynced is how many kept items are synced one by one. For more, it is quicker to sync their filesystem.
	maxUnsynced = 64
	// openingDelay is how long a task's opening may be off the disk. A start needn't wait for it, and
	// the kernel is unlikely to write the head or the log so soon, which would put them ahead of the ledger.
	openingDelay = time.Second
)

// Sync waits until all that was recorded is on the disk.
func (l *Log) Sync() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.mu.Lock()
	file, content, sealing := l.file, l.unsynced, l.sealing
	if !sealing {
		l.unsynced = nil
	}
	l.mu.Unlock()
	if sealing {
		return errSealed
	}
	// Outside l.mu, so that other events needn't wait.
	err := l.syncFiles(file, content)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unsynced = append(l.unsynced, content...)
	}
	return err
}

// syncFiles syncs the log, its name, its opening and the content. The caller holds l.syncing.
func (l *Log) syncFiles(file *os.File, content []digest) error {
	if len(content) > maxUnsynced {
		return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
	}
	steps := []func() error{file.Sync}
	if !l.opened {
		steps = append(steps, l.store.syncLedger, func() error { return atomicfile.SyncDir(l.store.dir) })
	}
	if len(content) > 0 {
		steps = append(steps, func() error { return atomicfile.SyncDir(l.store.contentDir()) })
	}
	for _, address := range content {
		steps = append(steps, func() error { return syncFile(l.store.contentPath(address)) })
	}
	// Together, they share a commit of the filesystem's journal.
	errs := make([]error, len(steps))
	var all sync.WaitGroup
	for i, step := range steps {
		all.Go(func() { errs[i] = step() })
	}
	all.Wait()
	err := errors.Join(errs...)
	l.opened = l.opened || err == nil
	return err
}

func (s *Store) syncLedger() error { return syncFile(s.ledgerPath()) }

// syncFile leaves a missing file for Verify to report.
func syncFile(path string) error {
	f, err := openRegular(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
