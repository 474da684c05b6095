// Package probespec has the arguments and answers of berm-probe, which runs inside a sandbox.
// The host judges an answer and does not trust it.
package probespec

import (
	"net"
)

// Refused is the exit status of an attempt that was made, and failed. Stderr then starts with
// the errno's name, if there is one. Any other status but 0 means that there is no answer.
const Refused = 3

// A Request is the argument of the verb "http", as JSON. Variables in its URL, headers and password are expanded.
type Request struct {
	Method, URL string
	Header      map[string]string
	// Host and ServerName are the URL's, unless given.
	Host, ServerName string
	// Password is sent as Basic credentials.
	Password string
	// Form is the body, with Padding more bytes.
	Form    string
	Padding int
	// Copies is how many are sent, if more than one: all at once, or in turn on one connection.
	Copies int
	InTurn bool
}

// Self is what the verb "self" prints, as JSON.
type Self struct {
	UID          int
	Capabilities uint64
	NoNewPrivs   bool
	Hostname     string
	// CoreLimit is the hard limit.
	CoreLimit uint64
}

// Echo is the other end of the verb "send". It returns when l is closed.
func Echo(l net.Listener, heard func(string)) {
	for c, err := l.Accept(); err == nil; c, err = l.Accept() {
		go func(c net.Conn) {
			defer c.Close()
			line := make([]byte, 256)
			if n, err := c.Read(line); err == nil {
				heard(string(line[:n]))
				_, _ = c.Write(line[:n])
			}
		}(c)
	}
}

// ReadLimit is the most that is read of a file.
const ReadLimit = 4096
