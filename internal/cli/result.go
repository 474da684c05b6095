package cli

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"unicode/utf8"

	"github.com/berm-sandbox/berm/internal/api/command"
)

// printResult writes run's one line of JSON. The outputs are escaped a piece at a
// time, as a workload's control bytes grow sixfold.
func printResult(to io.Writer, result command.Result, stdout, stderr []byte, failure error) error {
	head := struct {
		command.Result
		Error string `json:"error,omitempty"`
	}{Result: result}
	if failure != nil {
		head.Error = failure.Error()
	}
	// Neither a Buffer nor these values can fail, and w keeps its error for Flush.
	var scratch bytes.Buffer
	w := bufio.NewWriterSize(to, 64<<10)
	write := func(v any, cutStart, cutEnd int) {
		scratch.Reset()
		_ = WriteJSON(&scratch, v)
		_, _ = w.Write(scratch.Bytes()[cutStart : scratch.Len()-cutEnd])
	}
	write(head, 0, len("}\n"))
	for i, output := range [][]byte{stdout, stderr} {
		key := `,"` + []string{"stdout", "stderr"}[i]
		_, _ = w.WriteString(key + `":"`)
		for rest := output; len(rest) > 0; {
			n := min(len(rest), 32<<10)
			for end := min(len(rest), n+utf8.UTFMax-1); n < end && !utf8.RuneStart(rest[n]); {
				n++
			}
			write(string(rest[:n]), len(`"`), len("\"\n"))
			rest = rest[n:]
		}
		if !utf8.Valid(output) {
			_, _ = w.WriteString(`"` + key + `_base64":"`)
			e := base64.NewEncoder(base64.StdEncoding, w)
			_, _ = e.Write(output)
			e.Close()
		}
		_ = w.WriteByte('"')
	}
	_, _ = w.WriteString("}\n")
	return w.Flush()
}
