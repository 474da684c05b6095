//go:build linux

// The defaults would read cgroup files at every start, and again each second.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command berm runs code that nobody reviewed, in a sandbox chosen by a plan.
package main

import (
	"os"

	"github.com/berm-sandbox/berm/internal/cli/local"
)

func main() { os.Exit(local.Main(os.Args[1:], nil)) }
