package fleet

import (
	"bytes"
	"flag"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	m.Run()
}

func TestListenersInTurnGetEveryByteOnce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var b backlog
		written, heard := map[bool]string{}, map[bool]string{}
		listen := func(most int) {
			l := b.listen(func() {})
			defer l.Close()
			for c, _ := l.Next(); c != nil; c, _ = l.Next() {
				if heard[c.Stderr] += string(c.Data); most == 0 {
					return
				}
				most--
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				text, stderr := rapid.String().Draw(t, "text"), rapid.Bool().Draw(t, "stderr")
				_, _ = backlogWriter{&b, stderr}.Write([]byte(text))
				written[stderr] += text
			},
			"listen": func(t *rapid.T) { listen(rapid.IntRange(0, 3).Draw(t, "chunks")) },
		})
		if listen(-1); written[false] != heard[false] || written[true] != heard[true] {
			t.Fatalf("wrote %v, and heard %v", written, heard)
		}
	})
}

func TestWithNoListenerTheNewestIsKept(t *testing.T) {
	t.Parallel()
	var b backlog
	for i := range 255 {
		_, _ = backlogWriter{backlog: &b}.Write(bytes.Repeat([]byte{byte(i)}, 10_000))
	}
	var kept []byte
	l := b.listen(func() {})
	for c, _ := l.Next(); c != nil; c, _ = l.Next() {
		kept = append(kept, c.Data...)
	}
	if len(kept) > maxBacklog || len(kept) < maxBacklog*9/10 || kept[len(kept)-1] != 254 {
		t.Errorf("%d bytes were kept", len(kept))
	}
}
