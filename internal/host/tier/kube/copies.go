package kube

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// maxCopies bounds a pod's copies of its mounts, which it holds in memory.
const maxCopies = 4 * policy.GiB

// walk gives visit the items of a saved disk in which each mount is named by its number.
func walk(mounts []tier.Mount, visit func(*guestwire.Item, io.Reader) error) error {
	for i, m := range mounts {
		if err := walkMount(m.Host, strconv.Itoa(i), visit); err != nil {
			return fmt.Errorf("copying %s: %w", termsafe.Line(m.Host), err)
		}
	}
	return nil
}

var kinds = map[filetree.Kind]guestwire.ItemKind{filetree.File: guestwire.ItemFile, filetree.Dir: guestwire.ItemFolder, filetree.Symlink: guestwire.ItemSymlink}

func walkMount(host, name string, visit func(*guestwire.Item, io.Reader) error) error {
	root, err := os.OpenRoot(filepath.Dir(host))
	if err != nil {
		return err
	}
	defer root.Close()
	return filetree.Walk(root, filepath.Base(host), nil, func(e filetree.Entry, content io.Reader) error {
		item := &guestwire.Item{Kind: kinds[e.Kind], Depth: 1, Name: name, Data: e.Target, Size: e.Size, Mode: uint32(e.Mode), UID: image.UserID, GID: image.UserID, ModTime: e.ModTime}
		if e.Path != "." {
			item.Depth, item.Name = 2+strings.Count(e.Path, "/"), path.Base(e.Path)
		}
		if e.Kind == filetree.Skipped {
			switch info, err := root.Lstat(path.Join(filepath.Base(host), e.Path)); {
			case err != nil || info.IsDir() || info.Mode().IsRegular():
				return errors.New(termsafe.Line(e.Path + ": " + e.Target))
			case info.Mode().Type() != fs.ModeNamedPipe: // a socket or a device would lead nowhere
				return nil
			default:
				item.Kind, item.Data, item.Mode = guestwire.ItemFIFO, "", uint32(info.Mode().Perm())
			}
		}
		return visit(item, content)
	})
}

// copiesSize returns the memory that the copies will take.
func copiesSize(mounts []tier.Mount) (sum policy.Size, err error) {
	if err := launcher.CheckMounts(mounts); err != nil {
		return 0, err
	}
	err = walk(mounts, func(item *guestwire.Item, _ io.Reader) error {
		const pageAndInode = 6 << 10
		if sum += policy.Size(item.Size + pageAndInode); sum > maxCopies {
			return errhint.With(fmt.Errorf("a pod gets copies of its mounts, and they are over the limit of %s", maxCopies), "Put large files in the image.")
		}
		return nil
	})
	return sum, err
}

func sendCopies(to io.Writer, mounts []tier.Mount) error {
	if len(mounts) == 0 {
		return nil
	}
	buf := make([]byte, guestwire.MaxExtent)
	return guestwire.WriteDisk(to, func(put func(*guestwire.Item) error) error {
		if err := put(&guestwire.Item{Kind: guestwire.ItemFolder, Mode: 0o755}); err != nil {
			return err
		}
		return walk(mounts, func(item *guestwire.Item, content io.Reader) error {
			err := put(item)
			for at, n := int64(0), 0; err == nil && at < item.Size; at += int64(n) {
				if n, err = io.ReadFull(content, buf[:min(int64(len(buf)), item.Size-at)]); err == nil {
					err = put(&guestwire.Item{Kind: guestwire.ItemExtent, Offset: at, Data: string(buf[:n])})
				}
			}
			return err
		})
	})
}
