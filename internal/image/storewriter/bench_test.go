package storewriter_test

import (
	"os"
	"testing"

	"github.com/berm-sandbox/berm/internal/image"
	it "github.com/berm-sandbox/berm/internal/testutil/imagetest"
)

func BenchmarkLookup(b *testing.B) {
	dir := b.TempDir()
	if err := os.WriteFile(dir+"/rootfs.tar", it.Tar(it.File("f", "")), 0o600); err != nil {
		b.Fatal(err)
	}
	if _, err := image.Do(b.Context(), image.Request{Verb: image.Import, Home: dir, Name: "mine", Path: dir + "/rootfs.tar"}, nil, nil); err != nil {
		b.Fatal(err)
	}
	defer it.Clear(dir, "mine")
	for b.Loop() {
		im, err := image.Lookup(dir, "mine")
		if err != nil {
			b.Fatal(err)
		}
		im.Close()
	}
}
