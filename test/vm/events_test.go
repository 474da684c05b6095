package main

import (
	"bytes"
	"io"
	"log"
	"strings"
	"testing"
	"testing/iotest"
)

func TestFollow(t *testing.T) {
	t.Parallel()
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)

	const start = "\x00MARKbooted\n\x00MARKstart root\n"
	for _, c := range []struct {
		name, port, output string
		status             int
		fails              bool
	}{
		{name: "both pass", port: start + "a\x00MARKexit 0\nb\n\x00MARKexit 0\n", output: "ab\n"},
		{name: "the first fails", port: start + "\x00MARKexit 3\n\x00MARKexit 0\n", status: 3},
		{name: "the second fails", port: start + "\x00MARKexit 0\n\x00MARKexit 137\n", status: 137},
		{name: "output like an event", port: "\x00\x00MARexit 1\n\x00MA\x00MARKexit 0\n\x00MARKexit 0\n", output: "\x00\x00MARexit 1\n\x00MA"},
		{name: "no boot", fails: true},
		{name: "a result is missing", port: start + "\x00MARKexit 0\nlast\x00M", output: "last\x00M", fails: true},
		{name: "a result is cut short", port: start + "\x00MARKexit 0\n\x00MARKexit 0", fails: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, port := range []io.Reader{strings.NewReader(c.port), iotest.OneByteReader(strings.NewReader(c.port))} {
				var output bytes.Buffer
				status, err := follow(newEventReader(port, "MARK", &output), 2, func() {})
				if status != c.status || (err != nil) != c.fails || output.String() != c.output {
					t.Errorf("got status %d, error %v, output %q", status, err, &output)
				}
			}
		})
	}
}
