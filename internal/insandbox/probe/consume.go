package probe

import (
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Each of these uses a stated amount and stops, so none runs away where there is no ceiling.
// Sizes are in MiB, and times in milliseconds.

// hold keeps some memory for some time.
func hold(a []string) error {
	memory := must(unix.Mmap(-1, 0, number(a[0])<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return sleep(a[1:])
}

func sleep(a []string) error {
	time.Sleep(time.Duration(number(a[0])) * time.Millisecond)
	return nil
}

func fill(a []string) error {
	f := must(os.Create(a[0]))
	defer f.Close()
	return pour(f, number(a[1]))
}

func flood(a []string) error { return pour(os.Stdout, number(a[0])) }

func pour(w io.Writer, size int) (err error) {
	for block := make([]byte, 1<<20); size > 0 && err == nil; size-- {
		_, err = w.Write(block)
	}
	return err
}

func touch(a []string) (err error) {
	for n := number(a[0]); n > 0 && err == nil; n-- {
		err = os.WriteFile("empty-"+strconv.Itoa(n), nil, 0o644)
	}
	return err
}

// spin uses so much of the CPU's time.
func spin(a []string) error {
	for used, want := (unix.Timespec{}), int64(number(a[0]))*1e6; used.Nano() < want; {
		must(0, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used))
	}
	return nil
}

// fork makes children that exit at once. Each counts until it is reaped, which is done by
// raw calls, as at the limit the Go runtime would die for want of a thread.
func fork(a []string) error {
	var errno syscall.Errno
	for n := number(a[0]); n > 0 && errno == 0; n-- {
		errno = forkOne()
	}
	for reaped := syscall.Errno(0); reaped != unix.ECHILD; {
		_, _, reaped = syscall.RawSyscall6(unix.SYS_WAIT4, ^uintptr(0), 0, 0, 0, 0, 0)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// forkOne keeps the child out of the Go runtime, whose other threads it lacks.
//
//go:nosplit
func forkOne() syscall.Errno {
	pid, _, errno := syscall.RawSyscall(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0)
	if errno == 0 && pid == 0 {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return errno
}
