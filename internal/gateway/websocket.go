package gateway

import (
	"encoding/binary"
	"errors"
	"io"
)

// A webSocket is the upstream's side of one.
type webSocket struct {
	io.Reader
	up io.WriteCloser
	s  *session
}

func (w *webSocket) Write(p []byte) (int, error) {
	if !w.s.upload.take(int64(len(p))) {
		return 0, w.s.refuse(tooMuchUpload, "upload")
	}
	return w.up.Write(p)
}

func (w *webSocket) Close() error { return w.up.Close() }

// The parts of a frame's first two bytes (RFC 6455, section 5.2).
const (
	frameFinal   = 0x80
	frameExtras  = 0x70
	frameControl = 0x08
	frameOpcode  = 0x0f
	frameMasked  = 0x80
	maxControl   = 125
)

// frames scrubs a server's messages, and cuts them into frames afresh.
func (s *scrubber) frames(r io.Reader) io.Reader {
	var (
		buf    = make([]byte, 32<<10+s.longest)
		held   int    // bytes of buf that wait for more of their message
		left   uint64 // of the data frame that is being read
		final  bool   // that frame is its message's last
		opcode byte   // for the next frame that is written
	)
	return &fillReader{fill: func(dst []byte) ([]byte, error) {
		if left == 0 {
			first, size, err := readFrameHead(r)
			if err != nil {
				return dst, err
			}
			if first&frameControl != 0 {
				payload := make([]byte, size)
				if _, err := io.ReadFull(r, payload); err != nil {
					return dst, err
				}
				return appendFrame(dst, first, []byte(clip(s.text(string(payload)), maxControl))), nil
			}
			left, final, opcode = size, first&frameFinal != 0, opcode|first&frameOpcode
		}
		n, err := io.ReadFull(r, buf[held:][:min(left, uint64(len(buf)-held))])
		if err != nil {
			return dst, err
		}
		left -= uint64(n)
		first := opcode
		if opcode = 0; final && left == 0 {
			first |= frameFinal
		}
		payload, rest := s.scrub(nil, buf[:held+n], first&frameFinal != 0)
		held = copy(buf, rest)
		return appendFrame(dst, first, payload), nil
	}}
}

func readFrameHead(r io.Reader) (first byte, size uint64, err error) {
	var head [2]byte
	if _, err = io.ReadFull(r, head[:]); err != nil {
		return 0, 0, err
	}
	first, size = head[0], uint64(head[1])
	if first&frameExtras != 0 || head[1]&frameMasked != 0 || first&frameControl != 0 && size > maxControl {
		return 0, 0, errors.New("a compressed, masked or malformed frame could hide a secret")
	}
	if size > maxControl {
		var long [8]byte
		_, err = io.ReadFull(r, long[6*(127-size):]) // two bytes, or eight
		size = binary.BigEndian.Uint64(long[:])
	}
	return first, size, err
}

func appendFrame(dst []byte, first byte, payload []byte) []byte {
	switch n := len(payload); {
	case n <= maxControl:
		dst = append(dst, first, byte(n))
	case n < 1<<16:
		dst = binary.BigEndian.AppendUint16(append(dst, first, 126), uint16(n))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, first, 127), uint64(n))
	}
	return append(dst, payload...)
}
