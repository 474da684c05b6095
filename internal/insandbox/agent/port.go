package agent

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

const connectTimeout = 10 * time.Second

// dial joins a channel to a port of the workload's.
func dial(ch *guestwire.Channel, req *guestwire.Port) error {
	if err := ch.SendStatus(nil); err != nil {
		return err
	}
	port, last := int(req.Number), byte(1)
	if req.Outward { // only a listener on every address has this one
		last = 2
	}
	socket, err := connect(unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, last}})
	if err != nil && !req.Outward { // Node takes localhost to be this one
		if socket, _ = connect(unix.AF_INET6, &unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}); socket != nil {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	defer socket.Close()
	if err := ch.SendStatus(nil); err != nil {
		return err
	}
	go func() {
		if _, err := io.CopyBuffer(ch, struct{ io.Reader }{socket}, make([]byte, guestwire.SmallPayload)); err != nil || ch.Send(guestwire.KindEnd, nil) != nil {
			socket.Close() // which ends a write that the workload isn't reading
			ch.Close()
		}
	}()
	if _, err := io.Copy(socket, ch.Data()); err == nil {
		_ = withFD(socket, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
	}
	// The workload may answer without having read it all, so only the host ends this.
	for {
		if _, _, err := ch.Recv(); err != nil {
			return err
		}
	}
}

func connect(family int, to unix.Sockaddr) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // it only saves time
	socket := os.NewFile(uintptr(fd), "port")
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = socket.SetWriteDeadline(time.Now().Add(connectTimeout))
		var connectErr error
		err = raw.Write(func(uintptr) bool {
			connectErr = unix.Connect(fd, to)
			return !errors.Is(connectErr, unix.EINPROGRESS) && !errors.Is(connectErr, unix.EALREADY)
		})
		if err == nil && !errors.Is(connectErr, unix.EISCONN) {
			err = connectErr
		}
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	return socket, socket.SetWriteDeadline(never)
}
