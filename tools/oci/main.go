// Oci writes the image of berm's server, as an OCI layout in a tarball. The same inputs give the same bytes.
//
//	oci -arch amd64 -version v1.0.0 -level 6 OUT BIN [DOC...]
package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"flag"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// programs are those that a server with pods can use.
var programs = []string{"berm", "berm-gateway", "berm-guest", "berm-image", "berm-kube", "berm-probe", "berm-service"}

const account = 65532

var (
	arch    = flag.String("arch", runtime.GOARCH, "the programs' architecture")
	version = flag.String("version", "devel", "the image's tag")
	level   = flag.Int("level", 6, "gzip's")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() < 2 {
		log.Fatal("usage: oci [flags] OUT BIN [DOC...]")
	} else if err := write(flag.Arg(0), flag.Arg(1), flag.Args()[2:]); err != nil {
		log.Fatal("oci: ", err)
	}
}

func write(out, bin string, docs []string) error {
	root, err := files(bin, docs)
	if err != nil {
		return err
	}
	im, err := assemble(root.pack())
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "berm-oci-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	tag, archive := strings.ReplaceAll(*version, "+", "_"), tree{}
	if err := folder.AppendImage(im, layout.WithPlatform(v1.Platform{OS: "linux", Architecture: *arch}),
		layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": "localhost/berm:" + tag})); err != nil {
		return err
	}
	err = filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		return archive.copy(name, name[len(dir)+1:], 0o644)
	})
	if err != nil {
		return err
	}
	return os.WriteFile(out, archive.pack(), 0o644)
}

func files(bin string, docs []string) (t tree, err error) {
	// These are Mozilla's, as go.mod pins them, and not whatever the building host trusts.
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // PEM can't say that trust in one has an end
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	t = tree{
		"etc/ssl/certs/ca-certificates.crt": {tar.Header{Mode: 0o644}, roots},
		"usr/share/doc/berm/ROOTS":          {tar.Header{Mode: 0o644}, []byte("/etc/ssl/certs has the root certificates of Mozilla's NSS, under the Mozilla Public License 2.0: https://mozilla.org/MPL/2.0/\n")},
		"etc/passwd":                        {tar.Header{Mode: 0o644}, []byte("berm:x:65532:65532::/var/lib/berm:\n")},
		"usr/bin/berm":                      {Header: tar.Header{Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: "../libexec/berm/berm"}},
		"tmp":                               {Header: tar.Header{Typeflag: tar.TypeDir, Mode: 0o1777}},
		"var/lib/berm":                      {Header: tar.Header{Typeflag: tar.TypeDir, Mode: 0o700, Uid: account, Gid: account}},
	}
	for _, name := range programs {
		err = errors.Join(err, t.copy(filepath.Join(bin, name), "usr/libexec/berm/"+name, 0o755))
	}
	for _, name := range docs {
		err = errors.Join(err, t.copy(name, "usr/share/doc/berm/"+filepath.Base(name), 0o644))
	}
	return t, err
}

func assemble(root []byte) (v1.Image, error) {
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(root)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(*level), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	im, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: "linux", Architecture: *arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
			// A kubelet takes only a number for proof that it isn't root. A volume's own top is open to its group.
			User: "65532:65532", Entrypoint: []string{"/usr/bin/berm"}, Env: []string{"PATH=/usr/bin", "BERM_HOME=/var/lib/berm/state"},
			Labels: map[string]string{"org.opencontainers.image.version": *version, "org.opencontainers.image.licenses": "Apache-2.0"}}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(im, layer)
}

type entry struct {
	tar.Header
	data []byte
}

// A tree has entries by their paths. Folders are implied.
type tree map[string]entry

func (t tree) copy(from, to string, mode int64) error {
	data, err := os.ReadFile(from)
	t[to] = entry{tar.Header{Mode: mode}, data}
	return err
}

func (t tree) pack() []byte {
	for _, name := range slices.Collect(maps.Keys(t)) {
		for dir := path.Dir(name); dir != "." && t[dir].Mode == 0; dir = path.Dir(dir) {
			t[dir] = entry{Header: tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}}
		}
	}
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(t)) {
		e := t[name]
		e.Name, e.Size, e.Typeflag = name, int64(len(e.data)), cmp.Or(e.Typeflag, tar.TypeReg)
		_ = w.WriteHeader(&e.Header) // a failure sticks
		_, _ = w.Write(e.data)
	}
	if err := w.Close(); err != nil {
		panic(err)
	}
	return packed.Bytes()
}
