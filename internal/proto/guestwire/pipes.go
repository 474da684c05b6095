package guestwire

import (
	"errors"
	"os"
)

// Pipes is a stream made of one pipe each way.
type Pipes struct{ R, W *os.File }

func (p Pipes) Read(b []byte) (int, error)  { return p.R.Read(b) }
func (p Pipes) Write(b []byte) (int, error) { return p.W.Write(b) }

// Close closes both.
func (p Pipes) Close() error { return errors.Join(p.R.Close(), p.W.Close()) }
