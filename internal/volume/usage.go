package volume

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/wire"
)

// A Usage is what counts against a quota. Each name is a file, and the bytes of a hard-linked file count once.
type Usage struct{ Bytes, Files int64 }

// count sets v.used, if it isn't known. It must be called with v.mu held.
func (v *Volume) count(root *os.Root) error {
	if v.used != nil {
		return nil
	}
	u, _, err := measure(root, ".")
	if u.Files--; err == nil { // the top is free
		v.used = &u
	}
	return err
}

// measure counts a file or a tree, and reports whether any file in it has a second name.
func measure(root *os.Root, name string) (u Usage, linked bool, err error) {
	seen := map[uint64]bool{}
	err = VisitIn(root, name, func(f *Found) error {
		if u.Files++; f.Kind() != unix.S_IFREG || seen[f.Ino] {
			return nil
		}
		if u.Bytes += f.Size; f.Nlink > 1 {
			seen[f.Ino] = true
		}
		return nil
	})
	return u, len(seen) > 0, err
}

// fits refuses a usage that is over the quota.
func (v *Volume) fits(u Usage) error {
	switch {
	case policy.Size(u.Bytes) > v.quota.Bytes:
		return refuse(wire.NoSpace, "the volume %s would be over its quota of %s: remove something, or raise the server's --volume-size", v.Name, v.quota.Bytes)
	case u.Files > v.quota.Files:
		return refuse(wire.NoSpace, "the volume %s would be over its quota of %d files: remove some, or raise the server's --volume-files", v.Name, v.quota.Files)
	}
	return nil
}

// Quota returns the volume's.
func (l *Lease) Quota() Quota { return l.quota }

// Usage returns what is stored. The first call after a server's start counts it.
func (l *Lease) Usage() (u Usage, err error) {
	err = l.Charge(Usage{})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used != nil {
		u = *l.used
	}
	return u, err
}

// Charge adds to the usage, or takes from it, before the content is changed. Growth past the quota is ENOSPC.
func (l *Lease) Charge(change Usage) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used == nil {
		if err := inside(l.content(), l.count); err != nil {
			return err
		}
	}
	next := Usage{l.used.Bytes + change.Bytes, l.used.Files + change.Files}
	// The first test also holds where the sum would overflow.
	if change.Bytes > 0 && change.Bytes > int64(l.quota.Bytes)-l.used.Bytes || change.Files > 0 && next.Files > l.quota.Files {
		return unix.ENOSPC
	}
	*l.used = next
	return nil
}

// Refund takes from the usage, or adds to it if the change is negative. It is never refused.
func (l *Lease) Refund(change Usage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used != nil {
		l.used.Bytes, l.used.Files = l.used.Bytes-change.Bytes, l.used.Files-change.Files
	}
}

// ErrOverQuota is matched by the error of a save that stored everything, and so took the volume over its quota.
var ErrOverQuota = errors.New("its files were kept")
