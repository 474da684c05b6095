package guestwire_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

func writeDisk(items ...guestwire.Item) []byte {
	var b bytes.Buffer
	_ = guestwire.WriteDisk(&b, func(put func(*guestwire.Item) error) (err error) {
		for _, item := range items {
			err = errors.Join(err, put(&item))
		}
		return err
	})
	return b.Bytes()
}

func readDisk(b []byte) (items []guestwire.Item, err error) {
	err = guestwire.ReadDisk(bytes.NewReader(b), func(item *guestwire.Item) error { items = append(items, *item); return nil })
	return items, err
}

func TestADiskThatIsDamagedOrLeadsOutIsRefused(t *testing.T) {
	t.Parallel()
	good := []guestwire.Item{{Kind: guestwire.ItemFolder}, {Kind: guestwire.ItemFile, Depth: 1, Name: "f", Size: 8}, {Kind: guestwire.ItemExtent, Offset: 2, Data: "text"}}
	whole := writeDisk(good...)
	if got, err := readDisk(whole); err != nil || !reflect.DeepEqual(got, good) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for i := range whole {
		if _, err := readDisk(whole[:i]); err == nil {
			t.Errorf("it was read when cut at %d", i)
		}
	}
	if _, err := readDisk(bytes.Replace(whole, []byte("text"), []byte("test"), 1)); !errors.Is(err, guestwire.ErrDamagedDisk) {
		t.Errorf("a changed byte gave %v", err)
	}
	for _, bad := range []guestwire.Item{
		{Kind: guestwire.ItemFile, Depth: 1, Name: ".."}, {Kind: guestwire.ItemFile, Depth: 1, Name: "a/b"}, {Kind: guestwire.ItemFile, Depth: 2, Name: "in a file"},
		{Kind: guestwire.ItemFolder, Name: "second root"}, {Kind: guestwire.ItemExtent, Offset: 7, Data: "past"}, {Kind: guestwire.ItemExtent, Offset: 5, Data: "b"}, {Kind: 99, Depth: 1, Name: "x"},
	} {
		if got, err := readDisk(writeDisk(append(good, bad)...)); err == nil || len(got) != len(good) {
			t.Errorf("%+v was taken: %v", bad, err)
		}
	}
}
