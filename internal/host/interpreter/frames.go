package interpreter

import (
	"bytes"
	"unicode/utf8"
)

// A kernel's events share its stdout with the code's output, which keeps their order and
// catches what child processes write. A frame is NUL, the kernel's random mark, a kind, a
// piece of JSON and a newline. It is short enough for a pipe to take whole.
const (
	frameFirst = '^' // starts an event, and drops any that an interrupt cut short
	frameMore  = '+'
	frameLast  = '$' // has no piece
	frameDone  = '.' // the kernel is ready; it comes on stderr too

	maxFrame = 4096
	// maxEvent bounds one result.
	maxEvent = 32 << 20
)

// An outputSplitter splits one of a kernel's outputs into text and events.
type outputSplitter struct {
	mark []byte
	// None of these keeps its argument. event is given nil for one that was too large.
	text, event func([]byte)
	done        func()

	held, pending []byte
	overflowed    bool
}

func (s *outputSplitter) Write(p []byte) (int, error) {
	data := p
	if len(s.held) > 0 {
		data = append(s.held, p...) //nolint:gocritic // held is replaced below
	}
	for {
		before, rest, found := bytes.Cut(data, s.mark)
		if !found {
			whole := len(data) - s.unfinished(data)
			s.say(data[:whole])
			data = data[whole:]
			break
		}
		s.say(before)
		frame, after, ended := bytes.Cut(rest, []byte("\n"))
		if !ended && len(frame) <= maxFrame {
			data = data[len(before):]
			break
		}
		if len(frame) > maxFrame { // no kernel wrote this
			s.say(s.mark)
			data = rest
			continue
		}
		s.frame(frame)
		data = after
	}
	s.held = bytes.Clone(data)
	return len(p), nil
}

func (s *outputSplitter) say(text []byte) {
	if len(text) > 0 {
		s.text(text)
	}
}

// unfinished is the length of data's end that may be the start of a mark or of a character.
func (s *outputSplitter) unfinished(data []byte) int {
	for n := min(len(data), len(s.mark)-1); n > 0; n-- {
		if bytes.HasSuffix(data, s.mark[:n]) {
			return n
		}
	}
	for n := 1; n < utf8.UTFMax && n <= len(data); n++ {
		if tail := data[len(data)-n:]; utf8.RuneStart(tail[0]) && !utf8.FullRune(tail) {
			return n
		}
	}
	return 0
}

func (s *outputSplitter) frame(frame []byte) {
	if len(frame) == 0 {
		return
	}
	switch frame[0] {
	case frameFirst:
		s.pending, s.overflowed = nil, false
		fallthrough
	case frameMore:
		if s.overflowed = s.overflowed || len(s.pending)+len(frame) > maxEvent; s.overflowed {
			s.pending = nil
		} else {
			s.pending = append(s.pending, frame[1:]...)
		}
	case frameLast:
		s.event(s.pending)
		s.pending = nil
	case frameDone:
		s.pending = nil
		s.done()
	}
}
