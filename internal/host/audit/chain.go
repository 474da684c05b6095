package audit

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"strconv"
	"time"
)

// Logs and the ledger are chains of lines of one shape:
//
//	{"type":"…","time":"…", … ,"hash":"…"}\n
//	└───────── body ─────────┘
//
// The hash is the SHA-256 of the previous line's hash (32 zero bytes at first)
// and the body. It covers exact bytes, so no JSON parser has a say in what
// verifies, and events of unknown types verify like any other.
const (
	linePrefix = `{"type":"`
	hashPrefix = `,"hash":"`
	lineSuffix = "\"}\n"
	hashLength = len(hashPrefix) + 2*sha256.Size + len(lineSuffix)

	timeLayout = "2006-01-02T15:04:05.000000Z"

	// maxLine bounds a reader's memory, and holds any argv that Linux accepts.
	maxLine = 64 << 20
)

// A digest is a SHA-256.
type digest [sha256.Size]byte

func (d digest) String() string { return hex.EncodeToString(d[:]) }

// parseDigest accepts only the spelling that String gives.
func parseDigest(s string) (d digest, ok bool) {
	if len(s) != 2*len(d) {
		return d, false
	}
	_, err := hex.Decode(d[:], []byte(s))
	var spelling [2 * len(d)]byte
	hex.Encode(spelling[:], d[:])
	return d, err == nil && string(spelling[:]) == s
}

// then returns the hash of body as the line after d.
func (d digest) then(body []byte) (next digest) {
	h := sha256.New()
	h.Write(d[:])
	h.Write(body)
	h.Sum(next[:0])
	return next
}

// startLine begins a body. The fields are pairs of a name and a string, none
// of which may need escaping.
func startLine(kind string, fields ...string) []byte {
	body := append(make([]byte, 0, 512), linePrefix+kind+`","time":"`...)
	body = append(time.Now().UTC().AppendFormat(body, timeLayout), '"')
	for i := 0; i < len(fields); i += 2 {
		body = append(body, `,"`+fields[i]+`":"`+fields[i+1]+`"`...)
	}
	return body
}

const formatPrefix = `,"format":`

func withFormat(body []byte) []byte {
	return strconv.AppendInt(append(body, formatPrefix...), format, 10)
}

// finishLine makes body the line after prev.
func finishLine(prev digest, body []byte) (line []byte, hash digest) {
	hash = prev.then(body)
	return append(body, hashPrefix+hash.String()+lineSuffix...), hash
}

// splitLine undoes finishLine, without checking the hash.
func splitLine(line []byte) (body []byte, hash digest, ok bool) {
	if len(line) < hashLength {
		return nil, hash, false
	}
	body, tail := line[:len(line)-hashLength], line[len(line)-hashLength:]
	tail, opened := bytes.CutPrefix(tail, []byte(hashPrefix))
	tail, closed := bytes.CutSuffix(tail, []byte(lineSuffix))
	hash, ok = parseDigest(string(tail))
	return body, hash, ok && opened && closed
}

// follows returns the hash that line claims, and whether it is right for the
// line after prev.
func follows(prev digest, line []byte) (digest, bool) {
	body, hash, ok := splitLine(line)
	return hash, ok && prev.then(body) == hash
}

// isTruncatedLine reports whether line could be what a kill or a full disk leaves of a
// write: a line's beginning.
func isTruncatedLine(line []byte) bool {
	n := min(len(line), len(linePrefix))
	if n == 0 || line[len(line)-1] == '\n' || string(line[:n]) != linePrefix[:n] {
		return false
	}
	// A whole line whose newline was overwritten is no beginning.
	_, _, whole := splitLine(append(bytes.Clone(line[:len(line)-1]), '\n'))
	return !whole
}

// field returns the first string field called name, for those fields that
// startLine wrote. These come before anything that an event supplies.
func field(line []byte, name string) string {
	_, rest, _ := bytes.Cut(line, []byte(`"`+name+`":"`))
	value, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(value)
}

// checkFormat fails if a later berm's withFormat wrote line. The shape of lines
// is the same in every format, so an edit can be told from an upgrade.
func checkFormat(what string, line []byte) error {
	_, rest, _ := bytes.Cut(line, []byte(formatPrefix))
	number, _, _ := bytes.Cut(rest, []byte(","))
	if version, _ := strconv.Atoi(string(number)); version > format {
		return newer(what, version)
	}
	return nil
}

// scanLines yields every byte of r: lines keep their newline, and one that
// passes maxLine comes in pieces, none of which can verify.
func scanLines(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		n := bytes.IndexByte(data, '\n') + 1
		if n == 0 && (atEOF || len(data) >= maxLine) {
			n = len(data)
		}
		if n == 0 {
			return 0, nil, nil
		}
		return n, data[:n], nil
	})
	return lines
}

// scanWhole passes each whole line between two offsets to visit, with the offset of its end.
func scanWhole(r io.ReaderAt, from, to int64, visit func(line []byte, end int64) error) error {
	if from >= to {
		return nil
	}
	lines := scanLines(io.NewSectionReader(r, from, to-from))
	lines.Buffer(make([]byte, min(to-from+1, 64<<10)), maxLine)
	for lines.Scan() {
		line := lines.Bytes()
		if from += int64(len(line)); whole(line) {
			if err := visit(line, from); err != nil {
				return err
			}
		}
	}
	return lines.Err()
}

func whole(line []byte) bool { return line[len(line)-1] == '\n' }
