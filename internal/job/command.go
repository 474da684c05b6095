// Package job says what a command is and how it ended, for a sandbox here or on a server.
// It builds on every system, trusts nothing, and decides nothing.
package job

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/policy"
)

// maxArguments bounds a command's arguments and variables together.
const maxArguments = 2 << 20

// A Command is something to run in a sandbox.
type Command struct {
	Args []string
	Env  []string // each NAME=VALUE
	Dir  string   // by default, and relative to, the home
	User string
	// A nil Stdin is empty, and a nil output is dropped. A Read of Stdin may still
	// be waiting when the command has ended.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY gives the command a terminal, whose output all goes to Stdout.
	TTY        bool
	Rows, Cols uint16
	// Timeout may shorten the policy's.
	Timeout time.Duration
	// OneOutput sends stderr to Stdout too, in the order in which they were written.
	OneOutput bool
	// NoLeftovers kills what the command started, once it has exited.
	NoLeftovers bool
	// Interpreter marks a command that only runs snippets. Time and output are limited, and
	// streams are recorded, for each [Snippet] instead.
	Interpreter bool
}

// Check reports what is wrong with c, whatever sandbox it is for.
func (c *Command) Check() error {
	if len(c.Args) == 0 {
		return errors.New("no command was given")
	}
	size := 0
	for _, word := range slices.Concat(c.Args, c.Env) {
		if size += len(word) + 1; strings.ContainsRune(word, 0) {
			return errors.New("an argument or a variable holds a NUL byte")
		}
	}
	if size > maxArguments {
		return fmt.Errorf("the arguments and variables are over the limit of %s", policy.Size(maxArguments))
	}
	for _, entry := range c.Env {
		if strings.Index(entry, "=") < 1 {
			return fmt.Errorf("the variable %q must be written NAME=VALUE: nothing is inherited", entry)
		}
	}
	return nil
}

// Running is what can be done with a command that was started, here or on a server.
type Running interface {
	Wait() (Result, error)
	Signal(syscall.Signal) error
	Kill()
	Resize(rows, cols uint16) error
}

// ErrClosed is what using a sandbox gives after [Sandbox.Close].
var ErrClosed = errors.New("the sandbox was closed")
