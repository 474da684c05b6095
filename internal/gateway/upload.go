package gateway

import (
	"sync"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// An uploadAllowance is the part of the upload limit that berm has granted to this gateway.
// The rest stays with berm, since the sandbox's clones share it.
type uploadAllowance struct {
	berm *hostClient
	// offline says that nothing leaves, so the limit must not be given as the reason for a denial.
	offline bool

	mu   sync.Mutex
	left int64
}

// take takes all of n, or none of it. It may wait for berm.
func (u *uploadAllowance) take(n int64) bool {
	if u.offline {
		return true
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if n > u.left {
		u.left += (<-u.berm.ask(gatewayrpc.Message{UploadWanted: n - u.left})).Upload
	}
	if n > u.left {
		return false
	}
	u.left -= n
	return true
}

func (u *uploadAllowance) give(n int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.left += n
}

// returnUnused returns what is left, which is then berm's again.
func (u *uploadAllowance) returnUnused() (unused int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	unused, u.left = u.left, 0
	return unused
}
