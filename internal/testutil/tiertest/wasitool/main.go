// Command wasitool is what tiertest builds for WASI, in place of a shell. Its
// arguments are verbs, each followed by its own. A failure ends it with status 1.
package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

type verb struct {
	args int
	do   func(a []string) error
}

var held [][]byte

var verbs = map[string]verb{
	"print": {1, func(a []string) error { return show(a[0], nil) }},
	"warn":  {1, func(a []string) error { _, err := os.Stderr.WriteString(a[0]); return err }},
	"exit":  {1, func(a []string) error { os.Exit(number(a[0])); return nil }},
	"env":   {1, func(a []string) error { return show(os.Getenv(a[0]), nil) }},
	"sleep": {1, func(a []string) error { time.Sleep(time.Duration(number(a[0])) * time.Millisecond); return nil }},
	"stdin": {0, func([]string) error { _, err := io.Copy(os.Stdout, os.Stdin); return err }},
	"zeros": {1, func(a []string) error { return zeros(os.Stdout, number(a[0])) }},
	"read":  {1, func(a []string) error { b, err := os.ReadFile(a[0]); return show(string(b), err) }},
	"write": {2, func(a []string) error { return os.WriteFile(a[0], []byte(a[1]), 0o644) }},
	"mkdir": {1, func(a []string) error { return os.MkdirAll(a[0], 0o755) }},
	"rm":    {1, func(a []string) error { return os.Remove(a[0]) }},
	"move":  {2, func(a []string) error { return os.Rename(a[0], a[1]) }},
	"link":  {2, func(a []string) error { return os.Symlink(a[0], a[1]) }},
	"exec":  {1, func(a []string) error { return exec.Command(a[0]).Run() }},
	"dial":  {1, func(a []string) error { _, err := net.Dial("unix", a[0]); return err }},
	"ls": {1, func(a []string) error {
		entries, err := os.ReadDir(a[0])
		var names []string
		for _, e := range entries {
			names = append(names, e.Name())
		}
		return show(strings.Join(names, " ")+"\n", err)
	}},
	"hash": {1, func(a []string) error {
		f, err := os.Open(a[0])
		if err != nil {
			return err
		}
		sum := sha256.New()
		_, err = io.Copy(sum, f)
		return show(fmt.Sprintf("%x", sum.Sum(nil)), err)
	}},
	"fill": {2, func(a []string) error {
		f, err := os.Create(a[0])
		if err != nil {
			return err
		}
		return errors.Join(zeros(f, number(a[1])), f.Close())
	}},
	"touch": {1, func(a []string) (err error) {
		for i := 0; i < number(a[0]) && err == nil; i++ {
			err = os.WriteFile(strconv.Itoa(i), nil, 0o644)
		}
		return err
	}},
	"allocate": {1, func(a []string) error {
		for range number(a[0]) {
			held = append(held, []byte(strings.Repeat("x", 1<<20)))
		}
		return nil
	}},
	"spin": {0, func([]string) error {
		for { //nolint:staticcheck,revive // it is there to be stopped
		}
	}},
	"trap": {0, func([]string) error {
		return show(fmt.Sprint(*(*byte)(unsafe.Add(unsafe.Pointer(&held), 1<<30))), nil)
	}},
}

func number(s string) int {
	n, _ := strconv.Atoi(s)
	return n
}

func show(text string, err error) error {
	if err == nil {
		_, err = os.Stdout.WriteString(text)
	}
	return err
}

func zeros(w io.Writer, n int) (err error) {
	for block := make([]byte, 64<<10); n > 0 && err == nil; n -= len(block) {
		_, err = w.Write(block[:min(n, len(block))])
	}
	return err
}

func main() {
	for args := os.Args[1:]; len(args) > 0; {
		v := verbs[args[0]]
		if err := v.do(args[1:][:v.args]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		args = args[1+v.args:]
	}
}
