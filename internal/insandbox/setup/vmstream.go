package setup

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

func (v *vm) openStream() (io.ReadWriteCloser, error) {
	if v.Vsock {
		return listenOnVsock()
	}
	var port *os.File
	err := await(func() error {
		entries, err := os.ReadDir("/dev")
		for _, e := range entries {
			if strings.HasPrefix(e.Name(), "vport") {
				return openPort("/dev/"+e.Name(), &port)
			}
		}
		return cmp.Or(err, errors.New("there is no serial port"))
	})
	return port, err
}

// openPort fails until the port has learnt that the host is there, as a read would till then find its end.
func openPort(name string, port **os.File) error {
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return await(func() error {
		state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		if _, err := unix.Poll(state, 0); err != nil || state[0].Revents != unix.POLLOUT {
			return cmp.Or(err, errors.New("the host is not on the serial port"))
		}
		*port = os.NewFile(uintptr(fd), "stream")
		return nil
	})
}

// A vsockStream is the host's latest connection. A snapshot ends one, and the stream goes on with the next.
type vsockStream struct {
	listener int
	mu       sync.Mutex
	conn     *os.File
}

func listenOnVsock() (*vsockStream, error) {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return &vsockStream{listener: fd}, err
	}
	if err := unix.Bind(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: jailspec.VMPort}); err != nil {
		return &vsockStream{listener: fd}, err
	}
	return &vsockStream{listener: fd}, unix.Listen(fd, 1)
}

func (s *vsockStream) current() *os.File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn
}

func (s *vsockStream) Read(p []byte) (int, error) {
	for {
		if n, _ := s.current().Read(p); n > 0 {
			return n, nil
		}
		s.current().Close()
		fd, from, err := unix.Accept4(s.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if peer, ok := from.(*unix.SockaddrVM); ok && peer.CID == unix.VMADDR_CID_HOST {
			s.mu.Lock()
			s.conn = os.NewFile(uintptr(fd), "stream")
			s.mu.Unlock()
		} else if err == nil {
			unix.Close(fd)
		} else if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ECONNABORTED) {
			return 0, err
		}
	}
}

// Write drops what a host that has gone would have got. The protocol makes up for that.
func (s *vsockStream) Write(p []byte) (int, error) {
	_, _ = s.current().Write(p)
	return len(p), nil
}

func (s *vsockStream) Close() error { return errors.Join(s.current().Close(), unix.Close(s.listener)) }
