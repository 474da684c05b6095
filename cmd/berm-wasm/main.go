// The defaults would read cgroup files at every start, and again each second.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command berm-wasm runs a WASI program inside a sandbox. berm starts it; people don't.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/insandbox/wasi"
)

func main() {
	err := run(os.Args[1:])
	code := 1
	if exit, ok := errors.AsType[*wasi.Exit](err); ok {
		code, err = exit.Code, exit.Err
	} else if err == nil {
		code = 0
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "berm: "+termsafe.Text(err.Error()))
	}
	os.Exit(code)
}

func run(args []string) error {
	// A program gets all the files that this process can see.
	if os.Getppid() != 1 || os.Getenv("BERM_SANDBOX_ID") == "" {
		args = nil
	}
	switch {
	case len(args) == 1 && args[0] == "probe":
		return wasi.Probe()
	case len(args) == 3 && args[0] == "compile":
		return wasi.Compile(args[1], os.Stdin, args[2])
	case len(args) >= 2 && args[0] == "run":
		return wasi.Run(args[1:])
	case len(args) >= 3 && args[0] == "run-compiled":
		return wasi.RunCompiled(args[1], args[2:])
	}
	return errors.New("berm-wasm runs inside a sandbox, where berm starts it. Try: berm run PROGRAM.wasm")
}
