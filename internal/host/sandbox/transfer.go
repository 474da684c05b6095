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

	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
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

// PutTree implements [hostcopy.Carrier].
func (s *Sandbox) PutTree(ctx context.Context, from, to, name string, produce func(filetree.Sink) error) ([]Skip, error) {
	t := &transfer{s: s, Copy: audit.Copy{Direction: "in", From: from, To: guestPath(to)}, guest: guestPath(to)}
	err := t.run(ctx, guestwire.OpPut, name, func(ch *guestwire.Channel) error {
		err := produce(t.recording(filetree.Send(ch)))
		if err == nil {
			err = ch.Send(guestwire.KindEnd, nil)
		}
		if err == nil || errors.Is(err, guestwire.ErrClosed) { // a guest that gives up says why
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
	if status, ok := errors.AsType[*guestwire.Status](err); ok && status.Code == guestwire.NoSpace {
		err = fmt.Errorf("%w: the disk is limited to %s", err, s.plan.Ceilings.DescribeDisk())
		for _, a := range s.volumes {
			if a.live != nil {
				err = fmt.Errorf("%w, and the volume at %s to %s in %d files", err, termsafe.Line(a.Path), a.Quota().Bytes, a.Quota().Files)
			}
		}
	}
	return err
}

// GetTree implements [hostcopy.Carrier].
func (s *Sandbox) GetTree(ctx context.Context, from, to string, sink filetree.Sink) ([]Skip, error) {
	t := s.outward(from, to)
	err := t.get(ctx, t.recording(sink))
	return t.skipped, err
}

// Outgoing is like GetTree, for a client that makes the tree itself. It is also given what was skipped.
func (s *Sandbox) Outgoing(ctx context.Context, from string, sink filetree.Sink) error {
	return s.outward(from, "(client)").getAll(ctx, sink)
}

func (t *transfer) getAll(ctx context.Context, sink filetree.Sink) error {
	record := t.recording(sink)
	return t.get(ctx, func(e filetree.Entry, content io.Reader) error {
		if err := record(e, content); err != nil || e.Kind != filetree.Skipped {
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

func (t *transfer) get(ctx context.Context, sink filetree.Sink) error {
	return t.run(ctx, guestwire.OpGet, "", func(ch *guestwire.Channel) error {
		arrived := false
		bounded := t.s.bounded(sink)
		err := filetree.Receive(ch, func(e filetree.Entry, content io.Reader) error {
			arrived = true
			return bounded(e, content)
		})
		if err == nil || errors.Is(err, filetree.ErrCut) {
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

func (t *transfer) run(ctx context.Context, op guestwire.Op, name string, move func(*guestwire.Channel) error) error {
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
	if err := s.converse(ctx, op, &guestwire.Path{Path: t.guest, User: cmp.Or(t.user, s.user), Name: name, MaxSize: s.capacity().Bytes}, move); err != nil {
		return s.fail(t.failure(err))
	}
	return nil
}

func (t *transfer) failure(err error) error {
	return fmt.Errorf("can't copy %s %s: %w", termsafe.Line(t.From), t.Direction, err)
}

// recording wraps a sink, so that no byte reaches it before the record has it.
func (t *transfer) recording(next filetree.Sink) filetree.Sink {
	return func(e filetree.Entry, content io.Reader) error {
		event := audit.File{Direction: t.Direction, Path: path.Join(t.guest, e.Path), Kind: "file", Mode: uint32(e.Mode.Perm())}
		switch e.Kind {
		case filetree.Dir:
			event.Kind = "dir"
		case filetree.Symlink:
			event.Kind, event.Target = "symlink", e.Target
		case filetree.Skipped:
			event.Skipped = e.Target
			t.skipped = append(t.skipped, Skip{Path: termsafe.Line(path.Join(t.From, e.Path)), Why: termsafe.Line(e.Target)})
			return t.s.log.Record(event)
		}
		if e.Kind != filetree.File {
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
func (s *Sandbox) bounded(next filetree.Sink) filetree.Sink {
	most := s.capacity()
	bytes := &limitedReader{left: most.Bytes,
		over: fmt.Errorf("it is larger than the sandbox's %s disk, as sparse or hard-linked files can be", s.limits.Disk)}
	entries, names := most.Files, most.Files*namesPerFile
	return func(e filetree.Entry, content io.Reader) error {
		entries--
		if names -= int64(len(e.Path) + len(e.Target)); entries < 0 || names < 0 {
			return errors.New("it has more files, or longer names, than the sandbox's disk is meant to hold")
		}
		if err := hostcopy.Screen(&e); err != nil {
			return err
		}
		if e.Kind == filetree.File && e.Size > bytes.left {
			return bytes.over
		}
		bytes.Reader = content
		return next(e, bytes)
	}
}

type limitedReader struct {
	io.Reader
	left int64
	over error
}

func (b *limitedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return 0, b.over
	}
	return n, err
}
