package soak

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A tailWriter counts what is written, and keeps the end of it.
type tailWriter struct {
	bytes int
	tail  []byte
}

func (w *tailWriter) Write(p []byte) (int, error) {
	const keep = 512
	w.bytes += len(p)
	w.tail = append(w.tail[max(0, len(w.tail)-keep):], p[max(0, len(p)-keep):]...)
	return len(p), nil
}

func TestOutputLeavesMemoryFlat_ci(t *testing.T) {
	if !testenv.Sealed(t) {
		return
	}
	r, ctx := newRig(t, "container", 0, "--pool", "0"), t.Context()
	r.start()
	r.newVolume("v")
	s, err := r.createWith(ctx, "v", false)
	r.check(err)
	commands, each := size(4, 200), size(5e6, 50e6)
	script := fmt.Sprintf("yes a line of output | head -c %d", each)
	request := fmt.Sprintf(`{"process": {"cmd": "sh", "args": ["-c", %q]}, "stdin": false}`, script)
	request = string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request)))) + request

	residentMiB := func() int { return r.Metric(t, "process_resident_memory_bytes") >> 20 }
	before, began := residentMiB(), time.Now()
	var peaks [4]int // of each quarter of the run
	for i := range commands {
		var out tailWriter
		if i%2 == 0 { // as E2B's SDKs ask for it, in base64
			r.check(r.Send(ctx, &out, "POST /process.Process/Start", request, append(s.headers("49983"), "Content-Type", "application/connect+json")...))
			if out.bytes < each*4/3 || !strings.Contains(string(out.tail), "exit status 0") {
				t.Fatalf("the stream has %d bytes, and ends %q", out.bytes, out.tail)
			}
		} else {
			c := shell(script)
			c.Stdout = &out
			p, err := s.Start(ctx, c)
			r.check(err)
			if result, err := p.Wait(); err != nil || out.bytes != each {
				t.Fatalf("%d bytes came, and then %+v, %v", out.bytes, result, err)
			}
		}
		quarter := i * len(peaks) / commands
		peaks[quarter] = max(peaks[quarter], residentMiB())
	}
	t.Logf("%d MB in %s. The server had %d MiB before, and at most %v in each quarter", commands*each/1e6, time.Since(began).Round(time.Second), before, peaks)
	if whole && (peaks[3] > peaks[0]+16 || peaks[3] > before+64) {
		t.Error("the server's memory grew with the output")
	}
}
