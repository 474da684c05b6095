package main

import (
	"bufio"
	"bytes"
	"io"
	"strings"
)

// An eventReader separates the events that guest/run.sh reports from the
// command's output. An event is a NUL, the marker and a line. The marker is
// random, so no output is mistaken for one.
type eventReader struct {
	port   *bufio.Reader
	prefix []byte
	output io.Writer
}

func newEventReader(port io.Reader, marker string, output io.Writer) *eventReader {
	return &eventReader{bufio.NewReaderSize(port, 64<<10), []byte("\x00" + marker), output}
}

// next passes output on, as it arrives, up to the next event, and returns that.
func (r *eventReader) next() (string, error) {
	for want := 1; ; {
		if rest, err := r.port.Peek(want); err != nil {
			_, _ = r.output.Write(rest)
			return "", err
		}
		buffered, _ := r.port.Peek(r.port.Buffered())
		if bytes.HasPrefix(buffered, r.prefix) {
			line, err := r.port.ReadString('\n')
			return strings.TrimSpace(line[len(r.prefix):]), err
		}
		n := r.plainLength(buffered)
		if _, err := io.CopyN(r.output, r.port, int64(n)); err != nil {
			return "", err
		}
		want = 1
		if n == 0 {
			want = len(buffered) + 1
		}
	}
}

// plainLength is how much of b comes before anything that may start an event.
func (r *eventReader) plainLength(b []byte) int {
	if i := bytes.Index(b, r.prefix); i >= 0 {
		return i
	}
	if i := bytes.LastIndexByte(b, 0); i >= 0 && bytes.HasPrefix(r.prefix, b[i:]) {
		return i
	}
	return len(b)
}
