package guestwire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"strings"
)

const (
	// OpSaveDisk takes a [Disk], and is accepted at once. The guest sends a saved disk, [KindEnd], and a last Status.
	OpSaveDisk Op = 20
	// OpLoadDisk takes a [Disk], before the claim. The host sends a saved disk and [KindEnd], and the guest a last Status.
	OpLoadDisk Op = 21
	// OpInstall is like OpLoadDisk, but comes after the claim, adds to the folder at Path, and deletes nothing.
	OpInstall Op = 30
)

// A Disk asks for a disk to be saved or loaded.
type Disk struct {
	Whole bool // saves the image's files too, and not only what has changed
	// Path is where to install. For a save it is a pattern: only what matches is saved, each at depth 1.
	Path string
	// Rename says that one file is installed, which takes Path as its name unless that is a folder.
	Rename bool
	// Mirror makes the folder at Path hold what is installed and nothing else. A file that is there is rewritten in
	// place, so that a process that has it open goes on with it.
	Mirror bool
}

// Fields implements [Message].
func (m *Disk) Fields(c *Coder) {
	c.Bool(&m.Whole)
	c.Text(&m.Path)
	c.Bool(&m.Rename)
	c.Bool(&m.Mirror)
}

// A saved disk is diskMagic, and then items, each after its length. They are in the order of a
// walk from the root, whose depth is 0. What a folder has no item for was deleted.
const (
	diskMagic = "berm disk 1\n"
	// MaxExtent is the most data that an item holds.
	MaxExtent = 128 << 10
	maxItem   = MaxExtent + 64<<10
)

// An ItemKind is what an [Item] is.
type ItemKind uint8

// The kinds.
const (
	ItemFolder ItemKind = iota + 1
	ItemFile
	ItemExtent // Data, at Offset of the last file; the rest of that is zeros
	ItemSymlink
	ItemHardLink // Data is the path of an earlier file, from the top of the walk
	ItemFIFO
	ItemKept // is as the image has it
	itemEnd  // Offset is the checksum of the items before
)

// An Item is one record of a saved disk.
type Item struct {
	Kind           ItemKind
	Depth          int
	Name           string
	Data           string // a link's target, or an extent's bytes
	Offset, Size   int64
	Mode, UID, GID uint32 // Mode is the low twelve bits of stat's
	ModTime        int64  // Unix nanoseconds
	Labels         []Label
}

// Fields implements [Message].
func (m *Item) Fields(c *Coder) {
	Int(c, &m.Kind)
	Int(c, &m.Depth)
	c.Text(&m.Name)
	c.Text(&m.Data)
	Int(c, &m.Offset)
	Int(c, &m.Size)
	Int(c, &m.Mode)
	Int(c, &m.UID)
	Int(c, &m.GID)
	Int(c, &m.ModTime)
	c.labels(&m.Labels)
}

// WriteDisk writes the saved disk whose items produce gives.
func WriteDisk(to io.Writer, produce func(func(*Item) error) error) error {
	w := bufio.NewWriterSize(to, MaxPayload)
	_, _ = w.WriteString(diskMagic) // a failure sticks
	var sum uint32
	put := func(item *Item) error {
		b := Encode(item)
		sum = crc32.Update(sum, crc32.IEEETable, b)
		_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(len(b))))
		_, err := w.Write(b)
		return err
	}
	if err := produce(put); err != nil {
		return err
	}
	if err := put(&Item{Kind: itemEnd, Offset: int64(sum)}); err != nil {
		return err
	}
	return w.Flush()
}

// ErrDamagedDisk is the error for a saved disk that isn't as [WriteDisk] wrote it.
var ErrDamagedDisk = errors.New("the saved disk is damaged or cut short")

// ReadDisk gives take the items of a saved disk, which it doesn't trust. Each name is one part of
// a path, each depth is inside an open folder, and each extent is inside its file.
func ReadDisk(from io.Reader, take func(*Item) error) error {
	r := bufio.NewReaderSize(from, maxItem)
	if head, err := r.Peek(len(diskMagic)); err != nil {
		return cutShort(err)
	} else if string(head) != diskMagic {
		return errors.New("it is not a saved disk, or is one of another version of berm")
	}
	_, _ = r.Discard(len(diskMagic)) // it is in the buffer
	var sum uint32
	var place diskPlace
	for {
		n, err := binary.ReadUvarint(r)
		if err != nil {
			return cutShort(err)
		} else if n > maxItem {
			return ErrDamagedDisk
		}
		b, err := r.Peek(int(n))
		if err != nil {
			return cutShort(err)
		}
		var item Item
		if Decode(b, &item) != nil {
			return ErrDamagedDisk
		}
		if item.Kind == itemEnd && item.Offset == int64(sum) && place.open > 0 {
			return nil
		}
		if !place.advance(&item) {
			return ErrDamagedDisk
		}
		sum = crc32.Update(sum, crc32.IEEETable, b)
		_, _ = r.Discard(len(b))
		if err := take(&item); err != nil {
			return err
		}
	}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrDamagedDisk
	}
	return err
}

// A diskPlace is how far a walk has come.
type diskPlace struct {
	open     int   // folders
	at, size int64 // in the last item, if that is a file
}

// advance reports whether an item may come next.
func (p *diskPlace) advance(item *Item) bool {
	if item.Kind == ItemExtent {
		ok := item.Offset >= p.at && item.Data != "" && item.Offset <= p.size-int64(len(item.Data))
		p.at = item.Offset + int64(len(item.Data))
		return ok
	}
	ok := item.Depth >= 1 && item.Depth <= p.open && plainName(item.Name)
	if p.open == 0 {
		ok = item.Depth == 0 && item.Kind == ItemFolder
	}
	*p = diskPlace{open: item.Depth}
	switch item.Kind {
	case ItemFolder:
		p.open++
	case ItemFile:
		p.size = item.Size
	}
	return ok && item.Size >= 0 && item.Kind >= ItemFolder && item.Kind < itemEnd
}

func plainName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= 255 && !strings.ContainsAny(name, "/\x00")
}
