package volume

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A Lease is one sandbox's sole right to change a volume.
type Lease struct {
	*Volume
	// Tag marks the owners and modes that only this sandbox sees. A resumed sandbox sets its earlier one.
	Tag string
	// Private says that the content is a clone's own copy, which is deleted with the lease.
	Private bool

	// The volume's lock guards these.
	sandbox string
	refresh func() error
}

// Lease gives the volume to a sandbox that is starting.
func (v *Volume) Lease() (l *Lease, err error) {
	err = v.with(func(*os.Root) error {
		if err := v.free(); err != nil {
			return err
		}
		l = &Lease{Volume: v, Tag: rand.Text()[:10], sandbox: "that is starting"}
		v.lease = l
		return nil
	})
	return l, err
}

// Private returns a lease on a new volume that has no name and no tenant.
func (s *Store) Private() (*Lease, error) {
	v := &Volume{Name: "(private copy)", dir: filepath.Join(s.dir, scratchName()), quota: s.quota, generation: 1}
	if err := os.MkdirAll(v.content(), 0o755); err != nil {
		return nil, err
	}
	l, err := v.Lease()
	if err != nil {
		return nil, err
	}
	l.Private = true
	return l, nil
}

// SetHolder names the sandbox. refresh must store what it has changed, and is called before the API reads the volume.
func (l *Lease) SetHolder(sandbox string, refresh func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sandbox, l.refresh = sandbox, refresh
}

// Refresh brings the volume up to date with the sandbox that has it, if one does.
func (v *Volume) Refresh() error {
	var refresh func() error
	v.mu.Lock()
	if v.lease != nil {
		refresh = v.lease.refresh
	}
	v.mu.Unlock()
	if refresh == nil {
		return nil
	}
	return refresh()
}

// Release frees the volume. It may be called again.
func (l *Lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lease == l {
		l.lease = nil
	}
	if l.Private {
		_ = os.RemoveAll(l.dir) // or else the next server does
	}
}

// OpenContent opens the folder that holds the content, for a live mount. Its holder must [Lease.Charge] each change.
func (l *Lease) OpenContent() (*os.File, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return os.Open(l.content())
}

// Stamp sums up what is stored. Any save changes it, and so does any other write. Paused sandboxes store it.
func (l *Lease) Stamp() (stamp string, err error) {
	err = l.with(func(root *os.Root) error {
		sum := sha256.New()
		err := filetree.Walk(root, ".", nil, func(e filetree.Entry, _ io.Reader) error {
			_, err := sum.Write(guestwire.Encode(&e))
			return err
		})
		stamp = fmt.Sprintf("%s %d %x", l.ID, l.generation, sum.Sum(nil))
		return err
	})
	return stamp, err
}

// Describe implements [volumemount.Lease].
func (l *Lease) Describe() volumemount.Description {
	return volumemount.Description{ID: l.ID, Name: l.Name, Tag: l.Tag, Private: l.Private,
		Quota: volumemount.Usage{Bytes: int64(l.quota.Bytes), Files: l.quota.Files}}
}

// SetTag implements [volumemount.Lease].
func (l *Lease) SetTag(tag string) { l.Tag = tag }
