package microvm

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
)

// maxConsole is all that a guest may write there. Each byte costs the monitor a trap, and a healthy guest writes none.
const maxConsole = 256 * policy.KiB

// A vm is a [tier.Instance].
type vm struct {
	*launcher.Instance
	vmFiles
	greet   sync.Once
	monitor monitor
	stream  *stream

	// ended is closed when the console is, and the rest may then be read.
	ended       chan struct{}
	reason      error
	first, last string // of the console's lines
}

func newVM(in *launcher.Instance, e engine, console *os.File, k vmFiles) *vm {
	v := &vm{vmFiles: k, Instance: in, monitor: e.monitor, ended: make(chan struct{})}
	v.stream = &stream{closed: make(chan struct{}), limitCPU: sync.OnceValue(in.LimitCPU)}
	v.stream.open = sync.OnceValues(func() (io.ReadWriteCloser, error) {
		if e.driver() == image.VsockDriver {
			return v.dialVsock()
		}
		return in.Stream(), nil
	})
	go v.watch(console)
	return v
}

// watch reads the console until the monitor ends, and ends it if the guest panics or floods it.
func (v *vm) watch(console *os.File) {
	defer close(v.ended)
	defer console.Close()
	defer v.Kill()
	limited := &io.LimitedReader{R: console, N: int64(maxConsole)}
	lines := bufio.NewScanner(limited)
	for lines.Buffer(nil, 2*int(maxConsole)); lines.Scan(); {
		line := fmt.Sprintf("%.300s", strings.TrimSpace(lines.Text()))
		if _, why, found := strings.Cut(line, "Kernel panic - not syncing: "); found {
			if strings.HasPrefix(why, "Attempted to kill init") && v.first != "" { // berm-guest has said why it ended
				why = v.first
			}
			v.reason = fmt.Errorf("the guest's kernel panicked: %s", termsafe.Line(why))
			return
		}
		v.first, v.last = cmp.Or(v.first, line), cmp.Or(line, v.last)
	}
	if limited.N == 0 {
		v.reason = fmt.Errorf("the guest wrote over %s to its console", maxConsole)
	}
}

// Stream implements [tier.Instance].
func (v *vm) Stream() io.ReadWriteCloser { return v.stream }

// MayHang implements [tier.Watchable].
func (*vm) MayHang() string { return "the VM's monitor or its kernel has hung" }

// Explain implements [tier.Instance].
func (v *vm) Explain() error {
	select {
	case <-v.ended:
	case <-time.After(time.Second): // it is running, so only the stream has ended
		return nil
	}
	why := v.reason
	if why == nil {
		why = v.Instance.Explain()
	}
	if why != nil || v.Usage().OOMKills > 0 {
		return why
	} else if v.last != "" {
		return fmt.Errorf("%s ended, after the words: %s", v.monitor, termsafe.Line(v.last))
	}
	return fmt.Errorf("the guest shut down, or %s was killed", v.monitor)
}

// Destroy implements [tier.Instance].
func (v *vm) Destroy() error {
	err := v.Instance.Destroy()
	v.stream.Close()
	closeAll(v.all())
	return err
}
