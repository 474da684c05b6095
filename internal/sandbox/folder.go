package sandbox

import (
	"context"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/wire"
)

// ReplaceTree is like PutTree, for a folder that is to hold nothing else. The sandbox's
// account gets that folder, even where it couldn't have made it.
func (s *Sandbox) ReplaceTree(ctx context.Context, from, to string, produce func(tree.Sink) error) ([]Skip, error) {
	f := s.Files("")
	to = f.Path(to)
	if err := f.do(ctx, wire.OpEmpty, "clear", wire.File{Path: to}, audit.Change{Verb: "clear", Path: to, User: "root"}, one(new(wire.Info))); err != nil {
		return nil, s.explainFull(err)
	}
	return s.PutTree(ctx, from, to, ".", produce)
}

// WholeTree is like [Sandbox.Outgoing], but reads as root where there is one, so that no file is left out for its owner or mode.
func (s *Sandbox) WholeTree(ctx context.Context, from, to string, sink tree.Sink) error {
	t := s.outward(from, to)
	t.user = wire.Overseer
	return t.getAll(ctx, sink)
}
