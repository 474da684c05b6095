package gitdir

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// These bound the work that a few compressed bytes can ask for.
const (
	// maxHeld bounds the bytes of objects in memory at once.
	maxHeld = 512 << 20
	// The budget of unpacked bytes starts at baseBudget, and grows by budgetPerByte for each byte that arrives.
	baseBudget, budgetPerByte = 2 << 30, 200
	// costOfObject is charged beside an object's size, since small objects take time too.
	costOfObject = 1 << 10
	// maxObjects and maxPacks bound what arrives at once.
	maxObjects, maxPacks = 4 << 20, 1000
)

var (
	errDamaged  = errors.New("it is damaged")
	errTooLarge = fmt.Errorf("checking it would take more than %d MiB of memory", maxHeld>>20)
	errTooMuch  = errors.New("it unpacks to more than berm will check")
)

// Objects reads the objects of a repository on the host, and those from a sandbox that have passed
// [Objects.AddLoose] or [Objects.AddPack]. It takes their names in hexadecimal, and changes no file.
type Objects struct {
	ctx      context.Context
	hashSize int
	budget   int64

	hostDir   string
	hostPacks []*pack

	incomingLoose map[string]string // paths, by the objects' names
	incomingPacks []*pack
	incomingCount int
	// incomingCommits may include some that the host has.
	incomingCommits []string

	input    *bufio.Reader
	inflater io.ReadCloser
	buffer   []byte
}

// OpenObjects takes a git folder on the host, which need not exist. All work stops when ctx ends.
func OpenObjects(ctx context.Context, dir string, hashSize int) *Objects {
	o := &Objects{ctx: ctx, hashSize: hashSize, budget: baseBudget, hostDir: filepath.Join(dir, "objects"), input: bufio.NewReader(nil), buffer: make([]byte, 32<<10)}
	o.incomingLoose = map[string]string{}
	files, _ := os.ReadDir(filepath.Join(o.hostDir, "pack")) // there may be none
	for _, file := range files {
		if stem, ok := strings.CutSuffix(filepath.Join(o.hostDir, "pack", file.Name()), ".idx"); ok {
			if p, err := openPack(stem+".pack", stem+".idx", hashSize); err == nil { // git also does without a damaged one
				o.hostPacks = append(o.hostPacks, p)
			}
		}
	}
	return o
}

// Close closes the packs.
func (o *Objects) Close() {
	for _, p := range slices.Concat(o.hostPacks, o.incomingPacks) {
		p.close()
	}
}

// A location is a loose object's file, or a place in a pack.
type location struct {
	file   string
	pack   *pack
	offset int64
}

func findInPacks(packs []*pack, name string) (location, bool) {
	binary, _ := hex.DecodeString(name)
	for _, p := range packs {
		if offset, ok := p.find(binary); ok {
			return location{pack: p, offset: offset}, true
		}
	}
	return location{}, false
}

func (o *Objects) findOnHost(name string) (location, bool) {
	if at, ok := findInPacks(o.hostPacks, name); ok {
		return at, true
	}
	file := filepath.Join(o.hostDir, name[:2], name[2:])
	_, err := os.Stat(file)
	return location{file: file}, err == nil
}

func (o *Objects) find(name string) (location, bool) {
	if !isHex(name, 2*o.hashSize) {
		return location{}, false
	} else if file, ok := o.incomingLoose[name]; ok {
		return location{file: file}, true
	} else if at, ok := o.findOnHost(name); ok {
		return at, true
	}
	return findInPacks(o.incomingPacks, name)
}

// Has reports whether an object is on the host, or has been added.
func (o *Objects) Has(name string) bool {
	_, ok := o.find(name)
	return ok
}

// NewCommits returns the commits that have been added, and that the host lacks.
func (o *Objects) NewCommits() (names []string, _ error) {
	for _, name := range o.incomingCommits {
		if err := o.chargeWork(0); err != nil {
			return nil, err
		} else if _, ok := o.findOnHost(name); !ok {
			names = append(names, name)
		}
	}
	return names, nil
}

// read returns the content of an object, which must be of this kind.
func (o *Objects) read(name, kind string) (content []byte, err error) {
	at, ok := o.find(name)
	var found string
	switch {
	case !ok:
		err = errors.New("it is missing")
	case at.pack != nil:
		found, content, err = o.readPacked(at.pack, at.offset)
	default:
		err = o.readLoose(at.file, func(kind string, size int64, r io.Reader) (err error) {
			found = kind
			content, err = o.load(r, size, maxHeld)
			return err
		})
	}
	if err == nil && found != kind {
		err = fmt.Errorf("it is a %s", found)
	}
	if err != nil {
		return nil, fmt.Errorf("the %s %s can't be read: %w", kind, name, err)
	}
	return content, nil
}

// readLoose gives use the content of a loose object, which it must read to the end.
func (o *Objects) readLoose(file string, use func(kind string, size int64, content io.Reader) error) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	r, err := o.inflate(f)
	if err != nil {
		return err
	}
	const longestHeader = 32
	var header []byte
	for c := make([]byte, 1); !bytes.HasSuffix(header, []byte{0}); header = append(header, c[0]) {
		if _, err := io.ReadFull(r, c); err != nil || len(header) == longestHeader {
			return errDamaged
		}
	}
	word, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	size, err := strconv.ParseUint(digits, 10, 56)
	if err != nil || strconv.FormatUint(size, 10) != digits || word == "" || !slices.Contains(kinds[:], word) {
		return errDamaged
	}
	return use(word, int64(size), r)
}

// inflate starts on a zlib stream. It ends the use of the one before.
func (o *Objects) inflate(compressed io.Reader) (_ io.Reader, err error) {
	const presetDictionary = 0x20 // Go would accept an empty one, and git none
	o.input.Reset(compressed)
	if header, err := o.input.Peek(2); err != nil || header[1]&presetDictionary != 0 {
		return nil, errDamaged
	}
	if resetter, ok := o.inflater.(zlib.Resetter); ok {
		err = resetter.Reset(o.input, nil)
	} else {
		o.inflater, err = zlib.NewReader(o.input)
	}
	if err != nil {
		return nil, errDamaged
	}
	return o.inflater, nil
}

// copyExactly copies the rest of a zlib stream, which must have this size.
func (o *Objects) copyExactly(w io.Writer, r io.Reader, size int64) error {
	if err := o.chargeWork(size); err != nil {
		return err
	}
	// Asking for one byte more also makes zlib compare its checksum.
	if n, err := io.CopyBuffer(contextWriter{o.ctx, w}, io.LimitReader(r, size+1), o.buffer); err != nil || n != size {
		return cmp.Or(o.chargeWork(0), errDamaged)
	}
	return nil
}

type contextWriter struct {
	ctx context.Context
	to  io.Writer
}

func (w contextWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}

// load is copyExactly into memory, of which room bytes are left.
func (o *Objects) load(r io.Reader, size, room int64) ([]byte, error) {
	if size > room {
		return nil, errTooLarge
	}
	content := bytes.NewBuffer(make([]byte, 0, size+1))
	err := o.copyExactly(content, r, size)
	return content.Bytes(), err
}

// chargeWork charges for an object before it is unpacked.
func (o *Objects) chargeWork(size int64) error {
	if err := o.ctx.Err(); err != nil {
		return fmt.Errorf("the check was stopped: %w", err)
	} else if size+costOfObject > o.budget {
		return errTooMuch
	}
	o.budget -= size + costOfObject
	return nil
}

func newHash(size int) hash.Hash {
	if size == sha1.Size {
		return sha1.New()
	}
	return sha256.New()
}

// newObjectHash returns a hash that gives an object's name, once it has the content.
func newObjectHash(hashSize int, kind string, size int64) hash.Hash {
	h := newHash(hashSize)
	fmt.Fprintf(h, "%s %d\x00", kind, size)
	return h
}

// BlobName returns the name that git gives to a file's content.
func BlobName(content []byte, hashSize int) string {
	h := newObjectHash(hashSize, "blob", int64(len(content)))
	h.Write(content)
	return hex.EncodeToString(h.Sum(nil))
}
