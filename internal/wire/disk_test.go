package wire_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/berm-sandbox/berm/internal/wire"
)

func writeDisk(items ...wire.Item) []byte {
	var b bytes.Buffer
	_ = wire.WriteDisk(&b, func(put func(*wire.Item) error) (err error) {
		for _, item := range items {
			err = errors.Join(err, put(&item))
		}
		return err
	})
	return b.Bytes()
}

func readDisk(b []byte) (items []wire.Item, err error) {
	err = wire.ReadDisk(bytes.NewReader(b), func(item *wire.Item) error { items = append(items, *item); return nil })
	return items, err
}

func TestADiskThatIsDamagedOrLeadsOutIsRefused(t *testing.T) {
	good := []wire.Item{{Kind: wire.ItemFolder}, {Kind: wire.ItemFile, Depth: 1, Name: "f", Size: 8}, {Kind: wire.ItemExtent, Offset: 2, Data: "text"}}
	whole := writeDisk(good...)
	if got, err := readDisk(whole); err != nil || !reflect.DeepEqual(got, good) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for i := range whole {
		if _, err := readDisk(whole[:i]); err == nil {
			t.Errorf("it was read when cut at %d", i)
		}
	}
	if _, err := readDisk(bytes.Replace(whole, []byte("text"), []byte("test"), 1)); !errors.Is(err, wire.ErrDamagedDisk) {
		t.Errorf("a changed byte gave %v", err)
	}
	for _, bad := range []wire.Item{
		{Kind: wire.ItemFile, Depth: 1, Name: ".."}, {Kind: wire.ItemFile, Depth: 1, Name: "a/b"}, {Kind: wire.ItemFile, Depth: 2, Name: "in a file"},
		{Kind: wire.ItemFolder, Name: "second root"}, {Kind: wire.ItemExtent, Offset: 7, Data: "past"}, {Kind: wire.ItemExtent, Offset: 5, Data: "b"}, {Kind: 99, Depth: 1, Name: "x"},
	} {
		if got, err := readDisk(writeDisk(append(good, bad)...)); err == nil || len(got) != len(good) {
			t.Errorf("%+v was taken: %v", bad, err)
		}
	}
}
