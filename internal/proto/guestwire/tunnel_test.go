package guestwire

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

type queue struct{ packets [][]byte }

func (q *queue) Give(p []byte) { q.packets = append(q.packets, bytes.Clone(p)) }

func (q *queue) Take(p []byte) (n int) {
	if len(q.packets) > 0 {
		n, q.packets = copy(p, q.packets[0]), q.packets[1:]
	}
	return n
}

func tunnelOn(r io.Reader, w io.Writer, d Device) *Tunnel {
	return NewTunnel(struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(r), w}, d)
}

func TestATunnelGivesPacketsBeforeTheBytesThatFollowThem(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var carried bytes.Buffer
		var sent, received queue
		from, to := tunnelOn(nil, &carried, &sent), tunnelOn(iotest.HalfReader(&carried), nil, &received)
		for i := range rapid.IntRange(1, 4).Draw(t, "writes") {
			sent.packets, received.packets = nil, nil
			for j, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 1500, MaxPacket}), 0, 3).Draw(t, "packets") {
				sent.Give(bytes.Repeat([]byte{byte(j)}, size))
			}
			packets, data := sent.packets, bytes.Repeat([]byte{byte(i)}, rapid.SampledFrom([]int{1, 2, 70_000, maxRecord + 1}).Draw(t, "size"))
			got := make([]byte, len(data))
			if _, err := from.Write(data); err != nil {
				t.Fatal(err)
			} else if _, err := io.ReadFull(to, got[:1]); err != nil || !slices.EqualFunc(received.packets, packets, bytes.Equal) {
				t.Fatalf("%d packets of %d came first: %v", len(received.packets), len(packets), err)
			} else if _, err := io.ReadFull(to, got[1:]); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("the stream was changed: %v", err)
			}
		}
	})
}

func FuzzTunnel(f *testing.F) {
	for _, seed := range []string{"\x02\x00\x00\x01p\x01\x00\x00\x02ab", "\x02\x00\x00\x00", "\x02\x01\x00\x01", "\x01\xff\xff\xff", "\x03\x00\x00\x01a"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		var received queue
		stream, _ := io.ReadAll(tunnelOn(bytes.NewReader(sent), nil, &received))
		if slices.ContainsFunc(received.packets, func(p []byte) bool { return len(p) == 0 }) || len(stream)+len(slices.Concat(received.packets...)) > len(sent) {
			t.Errorf("it gave %q and the packets %q", stream, received.packets)
		}
	})
}
