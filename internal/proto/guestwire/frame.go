// Package guestwire is the protocol between berm and berm-guest: channels, each
// with its own flow control, over one byte stream.
//
// The host's end trusts nothing that it reads. Every frame, message and queue
// has a bound, and only the host can open a channel.
package guestwire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

// Version changes when an old peer could misread a new one. A field added at
// the end of a message doesn't change it.
const Version = 1

// MaxPayload is the most that one frame carries.
const MaxPayload = 256 << 10

// A Kind says what a frame holds.
type Kind byte

// Kinds that the connection handles itself.
const (
	kindHello   Kind = 1 // a nonce and a version; drops every channel
	kindOpen    Kind = 2 // one byte: the Op
	kindCredit  Kind = 3 // four bytes: how much more the peer may send
	kindClose   Kind = 4
	kindPart    Kind = 5 // the leading part of a long message
	kindHold    Kind = 6 // its sender writes no more until a release, or a hello
	kindRelease Kind = 7
)

// Kinds that a channel carries.
const (
	KindMessage Kind = 16 // an encoded Message
	KindData    Kind = 17 // stdin, or a file's bytes
	KindStdout  Kind = 18
	KindStderr  Kind = 19
	KindEnd     Kind = 20 // no more stdin, or no more entries
)

// A frame is a kind, a channel, a length, the payload and this trailer.
const (
	trailer    = 0xb7
	headerSize = 9
)

type frame struct {
	kind    Kind
	channel uint32
	payload []byte
}

var largePayloads = sync.Pool{New: func() any { return new([MaxPayload]byte) }}

func newPayload(n int) []byte {
	if n < MaxPayload/8 {
		return make([]byte, n)
	}
	return largePayloads.Get().(*[MaxPayload]byte)[:n]
}

func recycle(payload []byte) {
	if cap(payload) == MaxPayload {
		largePayloads.Put((*[MaxPayload]byte)(payload[:MaxPayload]))
	}
}

func appendFrame(b []byte, f frame) []byte {
	b = append(b, byte(f.kind))
	b = binary.BigEndian.AppendUint32(b, f.channel)
	b = binary.BigEndian.AppendUint32(b, uint32(len(f.payload)))
	return append(append(b, f.payload...), trailer)
}

func readFrame(r *bufio.Reader) (frame, error) {
	var f frame
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return f, err
	}
	f.kind, f.channel = Kind(header[0]), binary.BigEndian.Uint32(header[1:])
	n := binary.BigEndian.Uint32(header[5:])
	if n > MaxPayload {
		return f, fmt.Errorf("a frame of %d bytes is over the limit of %d", n, MaxPayload)
	}
	f.payload = newPayload(int(n))
	if _, err := io.ReadFull(r, f.payload); err != nil {
		return f, err
	}
	b, err := r.ReadByte()
	if err == nil && b != trailer {
		err = errors.New("a frame was cut short")
	}
	return f, err
}
