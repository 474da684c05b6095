package jailspec

import (
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A Monitor is a virtual machine's, which the jail becomes if it has a Command. The
// spec's nodes and mounts are then the monitor's own files.
type Monitor struct {
	Command, Env []string
	// Dev is a mount to be its /dev, which a host that is root can make.
	Dev     Descriptor
	Console Descriptor // its standard output
	// Files are given the numbers from [MonitorFiles] up.
	Files []Descriptor
	// FileSize is the most to which it can grow any file.
	FileSize int64
}

// What a monitor finds in its jail.
const (
	// MonitorStream is the descriptor of the socket on which the spec came.
	MonitorStream = 500
	MonitorFiles  = MonitorStream + 1
	// MonitorTap is bridged to the gateway's.
	MonitorTap = "vm0"
)

func (m *Monitor) fields(c *guestwire.Coder) {
	guestwire.List(c, &m.Command, (*guestwire.Coder).Text)
	guestwire.List(c, &m.Env, (*guestwire.Coder).Text)
	guestwire.Int(c, &m.Dev)
	guestwire.Int(c, &m.Console)
	guestwire.List(c, &m.Files, guestwire.Int)
	guestwire.Int(c, &m.FileSize)
}
