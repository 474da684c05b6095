//go:build kube

package kube

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

const registryHost = "localhost:5000"

// images are a registry's. It implements tiertest.Registry.
type images struct {
	// own is berm's, and small has busybox.
	own, small string

	once sync.Once
	base string
}

// sealed builds what needs a compiler, and is then [testenv.Sealed].
func sealed(t *testing.T, env ...string) bool {
	program(t, "etcd")
	testenv.Need(t, "busybox")
	testenv.Built(t, "oci", "tools/oci")
	return testenv.Sealed(t, env...)
}

func startRegistry(t *testing.T) *images {
	listener, err := net.Listen("tcp", "127.0.0.1:5000")
	testenv.Check(t, err)
	server := &http.Server{Handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(registry.NewDiskBlobHandler(t.TempDir())))}
	go server.Serve(listener) //nolint:errcheck // a push would fail
	t.Cleanup(func() { server.Close() })

	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "sh", "-ec", `cd "$1"; "$0/oci" -level 0 oci.tar "$0"; tar -xf oci.tar`, testenv.Bin(), dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	index, err := layout.ImageIndexFromPath(dir)
	testenv.Check(t, err)
	manifest, err := index.IndexManifest()
	testenv.Check(t, err)
	own, err := index.Image(manifest.Manifests[0].Digest)
	testenv.Check(t, err)

	entries := []imagetest.Entry{busybox(t)}
	for applet := range strings.FieldsSeq("sh cat id ls uname wget sleep env dmesg grep head") {
		entries = append(entries, imagetest.Symlink("bin/"+applet, "busybox"))
	}
	return &images{own: push(t, own), small: push(t, imageOf(t, imagetest.Tar(entries...)))}
}

func busybox(t *testing.T) imagetest.Entry {
	return imagetest.File("bin/busybox", testenv.Read(t, "/bin/busybox")).With(0o755, 0)
}

func imageOf(t *testing.T, root []byte) v1.Image {
	im, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: []string{"FROM_IMAGE=yes"}}})
	testenv.Check(t, err)
	im, err = mutate.AppendLayers(im, static.NewLayer(root, types.OCIUncompressedLayer))
	testenv.Check(t, err)
	return im
}

func push(t *testing.T, im v1.Image) string {
	digest, err := im.Digest()
	testenv.Check(t, err)
	tag, err := name.NewTag(fmt.Sprintf("%s/test:%.12s", registryHost, digest.Hex))
	testenv.Check(t, err)
	testenv.Check(t, remote.Write(tag, im))
	return tag.Name()
}

func (i *images) Push(t *testing.T, tarball string) string {
	root, err := os.ReadFile(tarball)
	testenv.Check(t, err)
	return push(t, imageOf(t, root))
}

func (i *images) Base(t *testing.T) string {
	i.once.Do(func() {
		i.base = i.Push(t, imagetest.Base(t))
		debug.FreeOSMemory() // a case watches the heap
	})
	return i.base
}
