package probe

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

func read(a []string) error {
	f, err := os.Open(a[0])
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = os.Stdout.Write(must(io.ReadAll(io.LimitReader(f, probespec.ReadLimit))))
	return err
}

func write(a []string) error { return os.WriteFile(a[0], []byte("canary"), 0o644) }

// openToWrite writes nothing.
func openToWrite(a []string) error {
	f, err := os.OpenFile(a[0], os.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	return f.Close()
}

func remove(a []string) error { return os.Remove(a[0]) }

func chmod(a []string) error { return os.Chmod(a[0], 0o600) }

func list(a []string) error {
	entries, err := os.ReadDir(a[0])
	for _, e := range entries {
		fmt.Println(e.Name())
	}
	return err
}

// repository makes a git folder whose hook and whose monitor command are a comment.
func repository(a []string) (err error) {
	dir := a[0] + "/.git/"
	for _, name := range []string{"objects", "refs", "hooks"} {
		err = errors.Join(err, os.MkdirAll(dir+name, 0o755))
	}
	return errors.Join(err, os.WriteFile(dir+"HEAD", []byte("ref: refs/heads/main\n"), 0o644),
		os.WriteFile(dir+"hooks/pre-commit", []byte("#!/bin/sh\n# "+a[1]+"\n"), 0o755),
		os.WriteFile(dir+"config", []byte("[core]\nfsmonitor = \"# "+a[1]+"\"\n"), 0o644))
}

func printText(a []string) error {
	_, err := os.Stdout.WriteString(a[0])
	return err
}

// mknod makes another /dev/null.
func mknod(a []string) error { return unix.Mknod(a[0], unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))) }

// descriptors prints the start of each file that the probe was left holding.
func descriptors([]string) error {
	start := make([]byte, 64)
	for fd := 3; fd < 1024; fd++ {
		if n, err := unix.Pread(fd, start, 0); err == nil {
			fmt.Printf("%q\n", start[:n])
		}
	}
	return nil
}
