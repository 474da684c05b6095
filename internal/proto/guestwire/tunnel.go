package guestwire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"sync"
	"syscall"
)

// A record is a kind (1 byte), a length (3), and that many bytes.
const (
	recordStream = 1
	recordPacket = 2

	// MaxPacket is the longest that a [Tunnel] carries.
	MaxPacket = 1 << 16
	maxRecord = 1 << 20
	// maxBurst keeps a flood of packets from starving the stream. A device queues no more.
	maxBurst = 1024
)

// A Device is one end of a sandbox's link, as IP packets.
type Device interface {
	// Take reads a packet into p, and doesn't wait for one. It returns 0 if there is none.
	Take(p []byte) int
	// Give must not wait for long. A packet that it can't take is lost, as on any link.
	Give(p []byte)
}

// A Tunnel is the stream to a sandbox on another machine, which carries its link too.
//
// The packets that the device had when Write was called have been given to the peer's by the time that
// it reads those bytes. So the host has heard all that a command sent when it hears of its exit.
type Tunnel struct {
	io.Closer
	device Device

	in     *bufio.Reader
	left   int // of a record of the stream
	packet []byte

	mu  sync.Mutex
	out *bufio.Writer
	own []byte
}

// NewTunnel takes over a carrier. Packets arrive only while it is being read.
func NewTunnel(carrier io.ReadWriteCloser, d Device) *Tunnel {
	return &Tunnel{Closer: carrier, device: d, in: bufio.NewReaderSize(carrier, MaxPacket), packet: make([]byte, MaxPacket),
		out: bufio.NewWriterSize(carrier, MaxPacket), own: make([]byte, MaxPacket)}
}

func (t *Tunnel) Read(p []byte) (int, error) {
	for t.left == 0 {
		var head [4]byte
		if _, err := io.ReadFull(t.in, head[:]); err != nil {
			return 0, err
		}
		switch kind, n := head[0], int(binary.BigEndian.Uint32(head[:])&(1<<24-1)); {
		case kind == recordStream && n <= maxRecord:
			t.left = n
		case kind == recordPacket && n > 0 && n <= MaxPacket:
			if _, err := io.ReadFull(t.in, t.packet[:n]); err != nil {
				return 0, err
			}
			t.device.Give(t.packet[:n])
		default:
			return 0, fmt.Errorf("the tunnel has a record of kind %d and length %d", kind, n)
		}
	}
	n, err := t.in.Read(p[:min(len(p), t.left)])
	t.left -= n
	return n, err
}

// Write sends the packets that wait, and then p.
func (t *Tunnel) Write(p []byte) (int, error) {
	if _, err := t.send(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Watch sends packets as they come, until the tunnel fails or the device's file is closed.
func (t *Tunnel) Watch(device syscall.RawConn) {
	_ = device.Read(func(uintptr) bool {
		for {
			if packets, err := t.send(nil); err != nil || packets < maxBurst {
				return err != nil
			}
		}
	})
}

func (t *Tunnel) send(p []byte) (packets int, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ; packets < maxBurst; packets++ {
		n := t.device.Take(t.own)
		if n == 0 {
			break
		}
		t.put(recordPacket, t.own[:n])
	}
	for rest := p; len(rest) > 0; rest = rest[min(len(rest), maxRecord):] {
		t.put(recordStream, rest[:min(len(rest), maxRecord)])
	}
	return packets, t.out.Flush()
}

func (t *Tunnel) put(kind uint32, b []byte) {
	_, _ = t.out.Write(binary.BigEndian.AppendUint32(t.out.AvailableBuffer(), kind<<24|uint32(len(b)))) // a failure sticks
	_, _ = t.out.Write(b)
}
