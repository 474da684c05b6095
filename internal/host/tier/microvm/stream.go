package microvm

import (
	"io"
	"sync"
)

type opener = func() (io.ReadWriteCloser, error)

// A stream is opened by its first use. It sets the CPU quota when the guest first speaks,
// which is before that can be given a command.
type stream struct {
	limitCPU func() error
	once     sync.Once
	closed   chan struct{}

	mu         sync.Mutex
	open       opener // gives the same each time
	generation int
}

func (s *stream) current() (opener, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open, s.generation
}

// replace lets the connection end unnoticed. The next is opened once ready has been called.
func (s *stream) replace(next opener) (ready func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, wait := s.open, make(chan struct{})
	s.generation++
	s.open = sync.OnceValues(func() (io.ReadWriteCloser, error) {
		select {
		case <-wait:
		case <-s.closed:
		}
		return next()
	})
	return func() {
		if inner, err := old(); err == nil {
			inner.Close()
		}
		close(wait)
	}
}

func (s *stream) Read(p []byte) (int, error) {
	for {
		open, generation := s.current()
		inner, err := open()
		if err != nil {
			return 0, err
		}
		n, err := inner.Read(p)
		if err == nil {
			if err := s.limitCPU(); err != nil {
				return 0, err
			}
		}
		if _, now := s.current(); err == nil || now == generation {
			return n, err
		}
	}
}

func (s *stream) Write(p []byte) (int, error) {
	open, _ := s.current()
	inner, err := open()
	if err != nil {
		return 0, err
	}
	return inner.Write(p)
}

func (s *stream) Close() error {
	s.once.Do(func() { close(s.closed) })
	open, _ := s.current()
	if inner, err := open(); err == nil {
		return inner.Close()
	}
	return nil
}
