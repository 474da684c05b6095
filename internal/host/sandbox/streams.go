package sandbox

import (
	"errors"
	"fmt"
	"io"
	"math"
	"syscall"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

func (p *Process) capture(stream int, data []byte) (err error) {
	if !p.interpreter {
		_, err = p.streams[stream].Write(data)
	}
	return err
}

// feed records stdin and passes it on.
func (p *Process) feed(ch *guestwire.Channel, stdin io.Reader) {
	for buf := make([]byte, 4096); stdin != nil; {
		n, readErr := stdin.Read(buf)
		if err := p.capture(0, buf[:n]); err != nil {
			p.stop(err)
			return
		}
		if _, err := ch.Write(buf[:n]); err != nil {
			return // collect reports it
		}
		if errors.Is(readErr, io.EOF) {
			break
		} else if readErr != nil {
			// An end of file here would pass off half of the input as the whole.
			p.stop(fmt.Errorf("reading stdin: %w", readErr))
			return
		}
		if n == len(buf) && n < guestwire.MaxPayload {
			buf = make([]byte, guestwire.MaxPayload)
		}
	}
	_ = ch.Send(guestwire.KindEnd, nil)
}

// collect records the output and passes it on, up to the limit, until the exit.
func (p *Process) collect(ch *guestwire.Channel, stdout, stderr io.Writer) (*guestwire.Exit, error) {
	outputs := [2]io.Writer{stdout, stderr}
	left := int64(p.s.limits.Output)
	if p.interpreter {
		left = math.MaxInt64
	}
	for {
		kind, data, err := ch.Recv()
		if err != nil {
			return nil, err
		}
		if kind != guestwire.KindStdout && kind != guestwire.KindStderr {
			var exit guestwire.Exit
			if kind != guestwire.KindMessage || guestwire.Decode(data, &exit) != nil {
				return nil, errors.New("a malformed answer")
			}
			return &exit, nil
		}
		if int64(len(data)) > left {
			data = data[:left]
			p.cut.Store(true)
			p.stop(errOutput)
		}
		left -= int64(len(data))
		i := kind - guestwire.KindStdout
		if err := p.capture(1+int(i), data); err != nil {
			p.stop(err)
			continue
		}
		if outputs[i] == nil || len(data) == 0 {
			continue
		}
		p.writes.Add(1)
		_, err = outputs[i].Write(data)
		p.writes.Add(1)
		if err == nil {
			continue
		}
		outputs[i] = nil
		if errors.Is(err, syscall.EPIPE) || errors.Is(err, io.ErrClosedPipe) {
			// As in `yes | head`, the command finds that its reader has gone.
			go p.control(guestwire.Control{Hangup: kind}) //nolint:errcheck // a lost stream shows here too
		} else {
			p.stop(fmt.Errorf("writing the command's output: %w", err))
		}
	}
}
