package image

import (
	"fmt"

	"github.com/berm-sandbox/berm/internal/base/idmap"
)

// Owners says which of the host's ids stand for the accounts in a tree.
type Owners string

// Any other value names a range of subordinate ids.
const (
	// Identity is root's: each file has the owner that the image gives it.
	Identity Owners = "identity"
	// OneUser is that of a caller with no range, who owns every file.
	OneUser Owners = "one-uid"
)

// OwnersOf returns the owners of a tree that was unpacked under a map.
func OwnersOf(m idmap.Map) Owners {
	switch {
	case m.OneUser:
		return OneUser
	case m.UID == 0:
		return Identity
	}
	return Owners(fmt.Sprintf("range-%d-%d", m.UID, m.GID))
}

// usable reports whether the caller's sandboxes can run on such a tree.
func (o Owners) usable() bool {
	if idmap.Privileged() {
		return o == Identity
	}
	return o == OneUser || o == OwnersOf(idmap.Subordinate())
}
