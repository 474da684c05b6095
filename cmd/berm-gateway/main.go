// The defaults would read cgroup files, which its jail doesn't have.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command berm-gateway is the far end of a sandbox's network. berm starts it; people don't.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/berm-sandbox/berm/internal/gateway"
)

func main() {
	err := errors.New("berm-gateway serves a sandbox, and berm starts it. Try: berm run --allow HOST -- COMMAND")
	switch strings.Join(os.Args[1:], " ") {
	case "link":
		if os.Getpid() == 1 { // it changes its mounts, which must be its own
			err = gateway.Main(os.Stdin)
		}
	case "token":
		err = gateway.FetchToken(os.Stdin, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
