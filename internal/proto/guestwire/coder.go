package guestwire

import (
	"encoding/binary"
	"errors"
)

// A Message lists its fields to a [Coder], which reads or writes them in that
// order. New fields go at the end: a reader ignores those that it doesn't know,
// and leaves alone those that weren't sent.
//
// JSON would change paths and arguments that aren't UTF-8, and its reflection
// would be paid for by every start of a sandbox.
type Message interface{ Fields(*Coder) }

// A Coder encodes or decodes one message.
type Coder struct {
	buf      []byte
	decoding bool
	bad      bool
}

// Encode returns m's bytes.
func Encode(m Message) []byte {
	var c Coder
	m.Fields(&c)
	return c.buf
}

// Decode fills m from b, and keeps no reference to b.
func Decode(b []byte, m Message) error {
	c := Coder{buf: b, decoding: true}
	m.Fields(&c)
	if c.bad {
		return errors.New("a malformed message")
	}
	return nil
}

func (c *Coder) reject() { c.bad, c.buf = true, nil }

// Int codes a number.
func Int[T ~int | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64](c *Coder, v *T) {
	if !c.decoding {
		c.buf = binary.AppendVarint(c.buf, int64(*v))
		return
	}
	if len(c.buf) == 0 {
		return
	}
	x, n := binary.Varint(c.buf)
	if n <= 0 || int64(T(x)) != x {
		c.reject()
		return
	}
	*v, c.buf = T(x), c.buf[n:]
}

// Bool codes a flag.
func (c *Coder) Bool(v *bool) {
	n := 0
	if *v {
		n = 1
	}
	Int(c, &n)
	if c.decoding {
		*v = n != 0
	}
}

// length codes a count of things that each take a byte or more.
func (c *Coder) length(n int) int {
	if c.decoding {
		n = 0
	}
	Int(c, &n)
	if c.decoding && (n < 0 || n > len(c.buf)) {
		c.reject()
		return 0
	}
	return n
}

// Text codes a string, which may hold any bytes.
func (c *Coder) Text(v *string) {
	n := c.length(len(*v))
	if c.decoding {
		*v, c.buf = string(c.buf[:n]), c.buf[n:]
	} else {
		c.buf = append(c.buf, *v...)
	}
}

// List codes a slice, with each for its elements. Their fields can't be added to.
func List[T any](c *Coder, v *[]T, each func(*Coder, *T)) {
	n := c.length(len(*v))
	if c.decoding && n > 0 {
		*v = make([]T, n)
	}
	for i := range n {
		each(c, &(*v)[i])
	}
}
