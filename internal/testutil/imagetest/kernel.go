package imagetest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// KernelVariable names a state folder's "vm", for [Kernel] to return.
const KernelVariable = "BERM_TEST_KERNEL"

// Kernel returns a folder to serve as a state folder's "vm". Debian's kernel is fetched once, into the user's cache.
func Kernel(t *testing.T) string {
	t.Helper()
	if given := os.Getenv(KernelVariable); given != "" {
		return given
	}
	cache, unlock := lockCache(t, "kernel")
	defer unlock()
	home := filepath.Join(cache, "guest")
	if _, err := image.LookupKernel(home); err != nil {
		testenv.Need(t, "apt-get")
		do(t, image.Request{Verb: image.PrepareKernel, Home: home})
	}
	return filepath.Dir(image.KernelLink(home))
}
