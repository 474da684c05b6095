// Command mock stands in for the outside world in the examples. It serves HTTPS on
// 127.0.0.1:8443 while it runs a command, and says what arrives.
//
//	go run ./examples/mock examples/refund/run.sh
//
// The command gets SSL_CERT_FILE, by which berm verifies the mock, and MOCK_TOKEN,
// which is the credential that the mock wants.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/berm-sandbox/berm/internal/host/verify/mock"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "mock:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 {
		return errors.New("give a command, such as examples/refund/run.sh")
	}
	dir, err := os.MkdirTemp("", "berm-mock-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	world, err := mock.New(dir)
	if err != nil {
		return err
	}
	defer world.Close()
	world.Log = func(r mock.Request) { fmt.Fprintf(os.Stderr, "  (the mock got %s %s%s)\n", r.Method, r.Host, r.Target) }
	_, err = world.Listen(8443, true)
	if err = errors.Join(err, os.WriteFile(dir+"/ca.pem", world.CA, 0o644)); err != nil {
		return err
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "SSL_CERT_FILE="+dir+"/ca.pem", "MOCK_TOKEN="+mock.Token)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
