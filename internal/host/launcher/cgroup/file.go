package cgroup

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// These go round package os, which would offer each file to the poller.

func open(dir, name string, flags int) (int, error) {
	fd, err := unix.Open(dir+"/"+name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: dir + "/" + name, Err: err}
	}
	return fd, nil
}

func write(dir, name, value string) error {
	fd, err := open(dir, name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// cgroup v1 gives up on a memory limit if a signal is pending, and SA_RESTART doesn't cover that.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Write(fd, []byte(value))
	}
	if err != nil {
		return &os.PathError{Op: "write " + value + " to", Path: dir + "/" + name, Err: err}
	}
	return nil
}

func read(dir, name string) (string, error) {
	fd, err := open(dir, name, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var text []byte
	var buf [2048]byte
	for {
		n, err := unix.Read(fd, buf[:])
		if n <= 0 {
			return strings.TrimSpace(string(text)), err
		}
		text = append(text, buf[:n]...)
	}
}

// number reads a file's one number or, given a key, that key's. It is zero where
// the kernel doesn't keep it.
func number(dir, name, key string) int64 {
	text, _ := read(dir, name)
	if key != "" {
		_, text, _ = strings.Cut("\n"+text, "\n"+key+" ")
		text, _, _ = strings.Cut(text, "\n")
	}
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
