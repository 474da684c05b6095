package gateway

import (
	"errors"
	"io"
	"sync/atomic"
)

const (
	// requestsEach is how many requests may be under way, for each connection allowed.
	requestsEach = 4
	// maxBuffered bounds the bodies that are held in memory, all together.
	maxBuffered = 64 << 20
)

var errSpent = errors.New("the limit was reached")

// An allowance is what is left of a ceiling.
type allowance struct{ left atomic.Int64 }

func newAllowance(n int64) *allowance {
	a := new(allowance)
	a.left.Store(n)
	return a
}

// take takes all of n, or none of it.
func (a *allowance) take(n int64) bool {
	for {
		left := a.left.Load()
		if n > left {
			return false
		}
		if a.left.CompareAndSwap(left, left-n) {
			return true
		}
	}
}

func (a *allowance) give(n int64) { a.left.Add(n) }

// A meteredReader gives out only bytes that an allowance has paid for.
type meteredReader struct {
	io.Reader
	from  interface{ take(int64) bool }
	spent atomic.Bool
}

func (m *meteredReader) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if !m.from.take(int64(n)) {
		m.spent.Store(true)
		return 0, errSpent
	}
	return n, err
}
