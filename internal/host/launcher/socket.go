package launcher

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Dial connects to a socket that runsc or a monitor has made in its jail. Whatever else it may have put there is refused.
func (in *Instance) Dial(name string) (*os.File, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.destroyed { // its pid may be another's
		return nil, os.ErrClosed
	}
	root, err := unix.Open("/proc/"+strconv.Itoa(in.pid)+"/root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	socket, err := unix.Openat2(root, "."+name,
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV})
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(socket)}); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// SendFiles writes a short message to a socket from [Instance.Dial], with some descriptors.
func SendFiles(socket *os.File, message []byte, files ...*os.File) error {
	var fds []int
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var rights []byte
	if fds != nil {
		rights = unix.UnixRights(fds...)
	}
	var sendErr error
	if err := raw.Control(func(fd uintptr) { sendErr = unix.Sendmsg(int(fd), message, rights, nil, unix.MSG_NOSIGNAL) }); err != nil {
		return err
	}
	return sendErr
}

// receiveDescriptor reads a message that has one.
func receiveDescriptor(socket int) (int, error) {
	oob := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, make([]byte, 1), oob, unix.MSG_CMSG_CLOEXEC)
	if errors.Is(err, unix.EINTR) {
		return receiveDescriptor(socket)
	}
	if messages, _ := unix.ParseSocketControlMessage(oob[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, cmp.Or(err, io.ErrUnexpectedEOF)
}
