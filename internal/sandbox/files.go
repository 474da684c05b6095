package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/hostfs"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/wire"
)

// maxFileOps bounds those under way, as each may hold one of the guest's threads. More wait.
const maxFileOps = 32

// Files works on single files of a sandbox, as one account's own programs would: it
// follows links, and keeps a file's mode and owner. What it returns is on the guest's word.
type Files struct {
	s    *Sandbox
	user string
}

// Files returns an account's view. An empty name is the sandbox's own account.
func (s *Sandbox) Files(user string) Files { return Files{s, cmp.Or(user, s.user)} }

// Path makes a path absolute. One that is relative, or starts with ~, is in the account's home.
func (f Files) Path(name string) string {
	home := image.Home
	if f.user == "root" || f.user == "0" {
		home = "/root"
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = name[1:]
	}
	return path.Join(home, name)
}

// do runs one operation. A change is recorded first, and a failure after it.
func (f Files) do(ctx context.Context, op wire.Op, verb string, req wire.File, change audit.Event, talk func(*wire.Channel) error) (err error) {
	s := f.s
	req.User = f.user
	defer func() {
		if err != nil {
			err = fmt.Errorf("can't %s %s: %w", verb, plain.Line(req.Path[:min(len(req.Path), 500)]), err)
		}
	}()
	if max(len(req.Path), len(req.To)) >= tree.MaxPath || strings.ContainsRune(req.Path+req.To, 0) {
		return &wire.Status{Code: wire.Invalid, Message: "the path is too long, or holds a NUL byte"}
	}
	if op != wire.OpWatch {
		if err := s.take(ctx, s.fileOps); err != nil {
			return err
		}
		defer func() { <-s.fileOps }()
	}
	if err := s.begin(); err != nil {
		return err
	}
	defer s.busy.Done()
	if change != nil {
		if err := s.log.Record(change); err != nil {
			return err
		}
	}
	if err = s.converse(ctx, op, &req, talk); change == nil {
		return err
	} else if err != nil {
		return s.fail(err)
	} else if op == wire.OpRead {
		return nil
	}
	return s.StoreVolumes()
}

// infos reads descriptions up to the last status.
func infos(ch *wire.Channel, each func(wire.Info) error) error {
	for {
		kind, payload, err := ch.Recv()
		if err != nil {
			return err
		} else if kind == wire.KindEnd {
			return ch.RecvStatus()
		}
		var info wire.Info
		if kind != wire.KindMessage || wire.Decode(payload, &info) != nil {
			return errors.New("a malformed answer")
		}
		if err := each(info); err != nil {
			return err
		}
	}
}

// one reads the only description of an answer.
func one(into *wire.Info) func(*wire.Channel) error {
	return func(ch *wire.Channel) error {
		return infos(ch, func(info wire.Info) error {
			if into.Path != "" || info.Path == "" {
				return errors.New("a malformed answer")
			}
			*into = info
			return nil
		})
	}
}

// Stat describes a file.
func (f Files) Stat(ctx context.Context, name string) (info wire.Info, err error) {
	err = f.do(ctx, wire.OpStat, "look at", wire.File{Path: f.Path(name)}, nil, one(&info))
	return info, err
}

// ErrTooMany comes with a listing that was cut.
var ErrTooMany = errors.New("it has too many entries; list a part of it, or less deeply")

// List describes what is in a folder, down to some depth, in at most about limit bytes.
func (f Files) List(ctx context.Context, name string, depth, limit int) (list []wire.Info, err error) {
	err = f.do(ctx, wire.OpList, "list", wire.File{Path: f.Path(name), Depth: depth}, nil, func(ch *wire.Channel) error {
		return infos(ch, func(info wire.Info) error {
			if limit -= 128 + len(wire.Encode(&info)) + 32*len(info.Labels); limit < 0 {
				return ErrTooMany
			}
			list = append(list, info)
			return nil
		})
	})
	return list, err
}

// MakeDir makes a folder and those above it. If it is there, the error matches [fs.ErrExist].
func (f Files) MakeDir(ctx context.Context, name string) (info wire.Info, err error) {
	name = f.Path(name)
	err = f.do(ctx, wire.OpMakeDir, "make", wire.File{Path: name}, audit.Change{Verb: "mkdir", Path: name, User: f.user}, one(&info))
	return info, err
}

// Move renames a file or a folder, and makes the folders above its new name.
func (f Files) Move(ctx context.Context, from, to string) (info wire.Info, err error) {
	from, to = f.Path(from), f.Path(to)
	err = f.do(ctx, wire.OpMove, "move", wire.File{Path: from, To: to}, audit.Change{Verb: "move", Path: from, To: to, User: f.user}, one(&info))
	return info, err
}

// Remove removes a file or a tree, if it is there.
func (f Files) Remove(ctx context.Context, name string) error {
	name = f.Path(name)
	return f.do(ctx, wire.OpRemove, "remove", wire.File{Path: name}, audit.Change{Verb: "remove", Path: name, User: f.user}, one(new(wire.Info)))
}

// Read gives use a regular file from an offset, which counts from the end if it is negative.
// The content fails if it turns out shorter than the size says. use may stop early.
func (f Files) Read(ctx context.Context, name string, offset int64, use func(info wire.Info, content io.Reader) error) error {
	name = f.Path(name)
	t := &transfer{s: f.s, Copy: audit.Copy{Direction: "out", From: name, To: "(client)"}, guest: name}
	return f.do(ctx, wire.OpRead, "read", wire.File{Path: name, Offset: offset}, t.Copy, func(ch *wire.Channel) error {
		kind, payload, err := ch.Recv()
		var info wire.Info
		switch {
		case err != nil:
			return err
		case kind == wire.KindEnd:
			return cmp.Or(ch.RecvStatus(), errors.New("the sandbox sent nothing"))
		case wire.Decode(payload, &info) != nil || info.Size < 0:
			return errors.New("a malformed answer")
		}
		left := max(info.Size-offset, 0)
		if offset < 0 {
			left = min(info.Size, -offset)
		}
		return t.recording(func(_ tree.Entry, content io.Reader) error { return use(info, content) })(
			tree.Entry{Path: ".", Mode: info.Mode}, &exactly{ch.Data(), left})
	})
}

type exactly struct {
	r    io.Reader
	left int64
}

func (e *exactly) Read(p []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.r.Read(p[:min(int64(len(p)), e.left)])
	if e.left -= int64(n); errors.Is(err, io.EOF) {
		err = errors.New("it shrank while it was being read")
	}
	return n, err
}

// Write makes or overwrites a file, and makes the folders above it. One that is there keeps its mode,
// and also its content if the write fails.
func (f Files) Write(ctx context.Context, name string, content io.Reader, labels []wire.Label) (info wire.Info, err error) {
	name = f.Path(name)
	t := &transfer{s: f.s, Copy: audit.Copy{Direction: "in", From: "(client)", To: name}, guest: name}
	err = f.do(ctx, wire.OpWrite, "write", wire.File{Path: name, Labels: labels}, t.Copy, func(ch *wire.Channel) error {
		err := t.recording(func(_ tree.Entry, content io.Reader) error {
			// The guest would stop sooner, unless it has been subverted.
			full := &wire.Status{Code: wire.NoSpace, Message: "no space left on device"}
			if err := hostfs.CopyAll(ch, &budget{content, f.s.capacity().Bytes, full}); err != nil {
				return err
			}
			return ch.Send(wire.KindEnd, nil)
		})(tree.Entry{Path: ".", Mode: 0o644}, content)
		if err == nil || errors.Is(err, wire.ErrClosed) { // a guest that gives up says why
			err = one(&info)(ch)
		}
		return f.s.explainFull(err)
	})
	return info, err
}

// Watch calls each for every change in a folder, until that fails or ctx ends. The first
// call has no change, and says that the watch has begun.
func (f Files) Watch(ctx context.Context, name string, recursive bool, each func(wire.Info) error) error {
	req := wire.File{Path: f.Path(name)}
	if recursive {
		req.Depth = 2
	}
	return f.do(ctx, wire.OpWatch, "watch", req, nil, func(ch *wire.Channel) error { return infos(ch, each) })
}
