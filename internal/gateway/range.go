package gateway

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// A secret could be read in ranges too small for the scrubber to recognise. So the upstream is
// asked for a margin on each side, wide enough to hold the whole of any secret that the range
// touches. All of that is scrubbed, with no change of length, and the margins are then dropped.

// A byteRange is the one range that a request asks for.
type byteRange struct {
	header, ifRange string
	// last is endless if the range has no end. If suffix is not 0, it is the last so many bytes.
	first, last, suffix int64
	margin              int64
}

// endless is beyond any offset that is parsed, and leaves room to add a margin.
const endless = 1 << 62

var (
	rangeSyntax        = regexp.MustCompile(`(?i)^bytes=(\d{0,18})-(\d{0,18})$`)
	contentRangeSyntax = regexp.MustCompile(`(?i)^bytes (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)
	// partialDigest matches headers that may have a checksum of the margins, from which a secret could be worked out.
	partialDigest = regexp.MustCompile(`(?i)md5|crc|checksum|^(content-)?digest$`)
)

// offset reads digits that a pattern has matched. Anything else is endless.
func offset(digits string) int64 {
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return n
	}
	return endless
}

// parseRange returns nil unless r asks for one range of bytes. HTTP lets a server ignore any other.
func parseRange(r *http.Request) *byteRange {
	b := &byteRange{header: "Range", ifRange: r.Header.Get("If-Range")}
	if r.Header["X-Ms-Range"] != nil { // Azure's, which wins there
		b.header = "X-Ms-Range"
	}
	m := rangeSyntax.FindStringSubmatch(strings.Join(r.Header[b.header], ","))
	if m == nil || r.Method != http.MethodGet {
		return nil
	}
	if b.first, b.last = offset(m[1]), offset(m[2]); m[1] == "" {
		b.first, b.last, b.suffix = 0, endless, b.last
	}
	if b.first > b.last || m[1] == "" && (b.suffix == 0 || b.suffix == endless) {
		return nil
	}
	return b
}

// request puts the range in h, with its margins.
func (b *byteRange) request(h http.Header, margin int) {
	b.margin = int64(margin)
	switch first := max(b.first-b.margin, 0); {
	case b.suffix > 0:
		h.Set(b.header, fmt.Sprintf("bytes=-%d", b.suffix+b.margin))
	case b.last == endless:
		h.Set(b.header, fmt.Sprintf("bytes=%d-", first))
	default:
		h.Set(b.header, fmt.Sprintf("bytes=%d-%d", first, b.last+b.margin))
	}
	if b.ifRange != "" {
		h.Set("If-Range", b.ifRange)
	}
	h.Set("Accept-Encoding", "identity") // a piece of a compressed stream can't be read
}

// cut turns the upstream's 206 into the reply to the sandbox's own range. It passes only
// bytes that have a whole margin, or an end of the content, on each side.
func (b *byteRange) cut(reply *http.Response, hide *scrubber) error {
	m := contentRangeSyntax.FindStringSubmatch(strings.Join(reply.Header["Content-Range"], ","))
	if m == nil {
		return errors.New("the reply doesn't say which part of the whole it is" + unscrubbable)
	}
	from, to, size := offset(m[1]), offset(m[2]), offset(m[3])
	first, last := b.first, min(b.last, to)
	if b.suffix > 0 {
		first = max(size-b.suffix, 0)
	}
	if to != size-1 {
		last = min(last, to-b.margin)
	}
	var body io.Reader = http.NoBody
	switch {
	case first >= size: // only its margin was within the content
		reply.StatusCode, last = http.StatusRequestedRangeNotSatisfiable, first-1
		reply.Header.Set("Content-Range", "bytes */"+m[3])
	case from > max(first-b.margin, 0) || last < first:
		return errors.New("the reply is not the range that was asked for" + unscrubbable)
	default:
		hide.sameLength = true
		scrubbed := hide.stream(&exactReader{reply.Body, to - from + 1}, nil)
		body = &lazyDecoder{from: scrubbed, open: func(r io.Reader) (io.Reader, error) {
			_, err := io.CopyN(io.Discard, r, first-from)
			return io.LimitReader(r, last-first+1), err
		}}
		reply.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, m[3]))
	}
	for name := range reply.Header {
		if partialDigest.MatchString(name) {
			delete(reply.Header, name)
		}
	}
	reply.Body, reply.ContentLength, reply.Trailer = readCloser{body, droppedTrailer{reply.Body, reply}}, last-first+1, nil
	reply.Header.Set("Content-Length", strconv.FormatInt(reply.ContentLength, 10))
	return nil
}

// droppedTrailer removes the trailers, which arrive with a body's end and may have a checksum too.
type droppedTrailer struct {
	body  io.Closer
	reply *http.Response
}

func (t droppedTrailer) Close() error {
	err := t.body.Close()
	t.reply.Trailer = nil
	return err
}

// An exactReader fails if its source ends early, where the scrubber would give out the start of a secret.
type exactReader struct {
	r    io.Reader
	left int64
}

func (e *exactReader) Read(p []byte) (int, error) {
	n, err := e.r.Read(p[:min(int64(len(p)), e.left)])
	if e.left -= int64(n); e.left == 0 {
		return n, io.EOF
	} else if err == io.EOF {
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}
