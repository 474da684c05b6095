// Package wasmcache keeps compiled WebAssembly modules in berm's state folder.
//
// Compiling happens in a sandbox, and the package doesn't trust what comes back:
// that is filed under the hash of the module that went in, which the host works out
// itself. So a module that subverts the compiler changes no code but its own.
package wasmcache

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/base/filelock"
)

// What a sandbox has, read-only, for running modules. Each is a mount point at the top,
// as a program could rename a folder above one, and put its own code in that place.
const (
	Prefix   = "/.berm-"
	Runtime  = Prefix + "wasm"
	Compiled = Prefix + "module"
	// SourceFile is the module itself, in the folder of a compiled one.
	SourceFile = "module.wasm"
)

// MaxSize is that of the largest module, and TooLarge says so.
const (
	MaxSize  = 256 << 20
	TooLarge = "is over the limit of 256 MiB for a module."
)

// cacheSize is what the cache is cut back to, when a module is added.
const cacheSize = 2 << 30

// Named reports whether a program's name says that it is a module.
func Named(name string) bool { return strings.EqualFold(filepath.Ext(name), ".wasm") }

// A Cache is for one build of the runtime.
type Cache struct {
	dir, runtime string
	size         int64
	held         *os.File // the entry that Get last returned, locked against eviction
}

// NewCache takes berm's state folder, and the path of berm-wasm.
func NewCache(home, runtime string) (*Cache, error) {
	info, err := os.Stat(runtime)
	if err != nil {
		return nil, err
	}
	return &Cache{filepath.Join(home, "cache", "wasm"), fmt.Sprintf("%x-%x", info.Size(), info.ModTime().UnixNano()), cacheSize, nil}, nil
}

// Get returns the folder of the compiled form of a file. If there is none, it calls
// compile to make the folder dir from the module. The folder stays until [Cache.Release].
func (c *Cache) Get(file string, compile func(source io.Reader, dir string) error) (string, error) {
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(err, fmt.Errorf("%s is not a regular file", file))
	} else if info.Size() > MaxSize {
		return "", fmt.Errorf("%s %s", file, TooLarge)
	}
	entry, err := c.locate(f, io.Discard)
	if err != nil {
		return "", err
	}
	if c.hold(entry) != nil {
		if entry, err = c.add(f, compile); err == nil {
			err = c.hold(entry)
		}
	}
	return entry, err
}

func (c *Cache) hold(entry string) (err error) {
	c.Release()
	if c.held, err = filelock.Open(entry, filelock.Shared); err != nil {
		return err
	}
	// After the lock, as it may just have been evicted. It may also have been damaged.
	if _, err := os.Stat(filepath.Join(entry, SourceFile)); err != nil {
		c.Release()
		c.remove(entry)
		return err
	}
	if info, err := c.held.Stat(); err == nil && time.Since(info.ModTime()) > time.Minute {
		_ = os.Chtimes(entry, time.Time{}, time.Now()) // at worst it is evicted early
	}
	return nil
}

// Release lets the folder that [Cache.Get] returned be evicted.
func (c *Cache) Release() { c.held.Close() }

// remove takes an entry away, unless a sandbox is using it.
func (c *Cache) remove(entry string) {
	f, err := filelock.Open(entry, filelock.Exclusive|filelock.NoWait)
	if err != nil {
		return
	}
	defer f.Close()
	// In two steps, so that half of an entry is never taken for a whole one.
	if gone := filepath.Join(c.dir, "partial-"+filepath.Base(entry)); os.Rename(entry, gone) == nil {
		_ = os.RemoveAll(gone)
	}
}

// locate gives a module's folder, and copies it to w.
func (c *Cache) locate(f *os.File, w io.Writer) (string, error) {
	sum := sha256.New()
	_, err := io.CopyBuffer(io.MultiWriter(sum, w), io.NewSectionReader(f, 0, MaxSize), make([]byte, 64<<10))
	return filepath.Join(c.dir, fmt.Sprintf("%x-%s", sum.Sum(nil), c.runtime)), err
}

func (c *Cache) add(f *os.File, compile func(io.Reader, string) error) (string, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(c.dir, "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	// The file may change. A copy is what gets named, compiled and recorded.
	source, err := os.Create(filepath.Join(partial, SourceFile))
	if err != nil {
		return "", err
	}
	defer source.Close()
	entry, err := c.locate(f, source)
	if err != nil {
		return "", err
	}
	made := filepath.Join(partial, "made")
	if err := compile(io.NewSectionReader(source, 0, MaxSize), made); err != nil {
		return "", err
	}
	if err := os.Rename(source.Name(), filepath.Join(made, SourceFile)); err != nil {
		return "", err
	}
	if err := finish(made); err != nil {
		return "", err
	}
	c.evict()
	// If it is there by now, another berm was quicker.
	if err := os.Rename(made, entry); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return entry, nil
}

// finish makes a tree readable by a sandbox's accounts, and safe from a power cut.
func finish(dir string) error {
	return filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		if d.IsDir() {
			return f.Chmod(0o755)
		}
		return errors.Join(f.Chmod(0o644), f.Sync())
	})
}

// evict removes the modules that were used longest ago, and what a killed berm left.
func (c *Cache) evict() {
	found, _ := os.ReadDir(c.dir)
	var entries []fs.FileInfo
	for _, d := range found {
		if info, err := d.Info(); err == nil {
			entries = append(entries, info)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, e := range entries {
		dir := filepath.Join(c.dir, e.Name())
		if strings.HasPrefix(e.Name(), "partial-") {
			if time.Since(e.ModTime()) > time.Hour {
				_ = os.RemoveAll(dir) // the next time will try again
			}
		} else if total += sizeOf(dir); total > c.size {
			c.remove(dir)
		}
	}
}

func sizeOf(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size
}
