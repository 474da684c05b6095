package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/hostfs"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/wire"
)

// namesPerFile bounds the paths and link targets of a copy out, and so its record.
const namesPerFile = 256

// A transfer is one recorded copy, in either direction.
type transfer struct {
	s *Sandbox
	audit.Copy
	guest   string
	user    string // if not the sandbox's own
	skipped []Skip
}

// PutTree implements [hostfs.Carrier].
func (s *Sandbox) PutTree(ctx context.Context, from, to, name string, produce func(tree.Sink) error) ([]Skip, error) {
	t := &transfer{s: s, Copy: audit.Copy{Direction: "in", From: from, To: guestPath(to)}, guest: guestPath(to)}
	err := t.run(ctx, wire.OpPut, name, func(ch *wire.Channel) error {
		err := produce(t.recording(tree.Send(ch)))
		if err == nil {
			err = ch.Send(wire.KindEnd, nil)
		}
		if err == nil || errors.Is(err, wire.ErrClosed) { // a guest that gives up says why
			err = ch.RecvStatus()
		}
		return s.explainFull(err)
	})
	if err == nil {
		err = s.StoreVolumes()
	}
	return t.skipped, err
}

func (s *Sandbox) explainFull(err error) error {
	if status, ok := errors.AsType[*wire.Status](err); ok && status.Code == wire.NoSpace {
		err = fmt.Errorf("%w: the disk is limited to %s", err, s.plan.Ceilings.DescribeDisk())
		for _, a := range s.volumes {
			if a.live != nil {
				err = fmt.Errorf("%w, and the volume at %s to %s in %d files", err, plain.Line(a.Path), a.Quota().Bytes, a.Quota().Files)
			}
		}
	}
	return err
}

// GetTree implements [hostfs.Carrier].
func (s *Sandbox) GetTree(ctx context.Context, from, to string, sink tree.Sink) ([]Skip, error) {
	t := s.outward(from, to)
	err := t.get(ctx, t.recording(sink))
	return t.skipped, err
}

// Outgoing is like GetTree, for a client that makes the tree itself. It is also given what was skipped.
func (s *Sandbox) Outgoing(ctx context.Context, from string, sink tree.Sink) error {
	return s.outward(from, "(client)").getAll(ctx, sink)
}

func (t *transfer) getAll(ctx context.Context, sink tree.Sink) error {
	record := t.recording(sink)
	return t.get(ctx, func(e tree.Entry, content io.Reader) error {
		if err := record(e, content); err != nil || e.Kind != tree.Skipped {
			return err
		}
		t.skipped = nil
		return sink(e, strings.NewReader(""))
	})
}

func (s *Sandbox) outward(from, to string) *transfer {
	from = path.Clean(guestPath(from))
	return &transfer{s: s, Copy: audit.Copy{Direction: "out", From: from, To: to}, guest: from}
}

func (t *transfer) get(ctx context.Context, sink tree.Sink) error {
	return t.run(ctx, wire.OpGet, "", func(ch *wire.Channel) error {
		arrived := false
		bounded := t.s.bounded(sink)
		err := tree.Receive(ch, func(e tree.Entry, content io.Reader) error {
			arrived = true
			return bounded(e, content)
		})
		if err == nil || errors.Is(err, tree.ErrCut) {
			err = cmp.Or(ch.RecvStatus(), err)
		}
		if err == nil && !arrived {
			return errors.New("the sandbox sent nothing")
		}
		if errors.Is(err, fs.ErrNotExist) && strings.ContainsAny(t.From, "*?") {
			return fmt.Errorf("%w; patterns are not expanded, so copy out a folder", err)
		}
		return err
	})
}

func (t *transfer) run(ctx context.Context, op wire.Op, name string, move func(*wire.Channel) error) error {
	s := t.s
	if err := s.take(ctx, s.fileOps); err != nil {
		return t.failure(err)
	}
	defer func() { <-s.fileOps }()
	if err := s.begin(); err != nil {
		return t.failure(err)
	}
	defer s.busy.Done()
	if err := s.log.Record(t.Copy); err != nil {
		return err
	}
	if err := s.converse(ctx, op, &wire.Path{Path: t.guest, User: cmp.Or(t.user, s.user), Name: name, MaxSize: s.capacity().Bytes}, move); err != nil {
		return s.fail(t.failure(err))
	}
	return nil
}

func (t *transfer) failure(err error) error {
	return fmt.Errorf("can't copy %s %s: %w", plain.Line(t.From), t.Direction, err)
}

// recording wraps a sink, so that no byte reaches it before the record has it.
func (t *transfer) recording(next tree.Sink) tree.Sink {
	return func(e tree.Entry, content io.Reader) error {
		event := audit.File{Direction: t.Direction, Path: path.Join(t.guest, e.Path), Kind: "file", Mode: uint32(e.Mode.Perm())}
		switch e.Kind {
		case tree.Dir:
			event.Kind = "dir"
		case tree.Symlink:
			event.Kind, event.Target = "symlink", e.Target
		case tree.Skipped:
			event.Skipped = e.Target
			t.skipped = append(t.skipped, Skip{Path: plain.Line(path.Join(t.From, e.Path)), Why: plain.Line(e.Target)})
			return t.s.log.Record(event)
		}
		if e.Kind != tree.File {
			if err := t.s.log.Record(event); err != nil {
				return err
			}
			return next(e, content)
		}
		capture := t.s.log.Capture()
		err := next(e, io.TeeReader(content, capture))
		if err != nil {
			event.Skipped = err.Error()
		}
		var closeErr error
		event.Content, closeErr = capture.Close()
		return cmp.Or(err, closeErr, t.s.log.Record(event))
	}
}

// bounded wraps a sink for what the guest sends. No more comes out than the
// sandbox's disk could hold, however sparse or hard-linked its files are, and no
// link that could lead out of the tree.
func (s *Sandbox) bounded(next tree.Sink) tree.Sink {
	most := s.capacity()
	bytes := &budget{left: most.Bytes,
		over: fmt.Errorf("it is larger than the sandbox's %s disk, as sparse or hard-linked files can be", s.limits.Disk)}
	entries, names := most.Files, most.Files*namesPerFile
	return func(e tree.Entry, content io.Reader) error {
		entries--
		if names -= int64(len(e.Path) + len(e.Target)); entries < 0 || names < 0 {
			return errors.New("it has more files, or longer names, than the sandbox's disk is meant to hold")
		}
		if err := hostfs.Screen(&e); err != nil {
			return err
		}
		if e.Kind == tree.File && e.Size > bytes.left {
			return bytes.over
		}
		bytes.Reader = content
		return next(e, bytes)
	}
}

type budget struct {
	io.Reader
	left int64
	over error
}

func (b *budget) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return 0, b.over
	}
	return n, err
}
