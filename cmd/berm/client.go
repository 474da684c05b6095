//go:build !linux

// Command berm is, where there is no Linux, the client of a berm that has one.
package main

import (
	"os"

	"github.com/berm-sandbox/berm/internal/cli/remote"
)

func main() { os.Exit(remote.Main(os.Args[1:])) }
