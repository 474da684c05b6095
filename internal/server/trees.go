package server

import (
	"cmp"
	"io"
	"net/http"
	"strings"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

func treePath(r *http.Request) (string, error) {
	if name := r.URL.Query().Get("path"); name != "" && len(name) < filetree.MaxPath {
		return name, nil
	}
	return "", errcode.Invalid.Errorf("the query needs a path, of under %d bytes", filetree.MaxPath)
}

func (s *Server) putTree(w http.ResponseWriter, r *http.Request, key tenant.Key, b *fleet.Instance) error {
	to, err := treePath(r)
	if err != nil {
		return err
	}
	r, leave, err := s.Enter(w, r, b, key.ID)
	if err != nil {
		return err
	}
	defer leave()
	skipped, err := b.Transfers.PutTree(r.Context(), sandbox.Client, to, r.URL.Query().Get("name"), func(sink filetree.Sink) error {
		entries := b.Plan().Ceilings.Inodes
		return api.ReadTree(r.Body, r.Header.Get("Content-Type"), func(e filetree.Entry, content io.Reader) error {
			if entries--; entries < 0 { // each is a line of the record
				return errcode.Invalid.Errorf("it has more files than the sandbox's disk is meant to hold")
			}
			return sink(e, content)
		})
	})
	if err != nil {
		return cmp.Or(b.Gone(), err)
	}
	for i := range skipped {
		skipped[i].Path = strings.TrimPrefix(skipped[i].Path, sandbox.Client+"/")
	}
	return middleware.Reply(w, http.StatusOK, append([]sandbox.Skip{}, skipped...))
}

func (s *Server) getTree(w http.ResponseWriter, r *http.Request, key tenant.Key, b *fleet.Instance) error {
	from, err := treePath(r)
	if err != nil {
		return err
	}
	r, leave, err := s.Enter(w, r, b, key.ID)
	if err != nil {
		return err
	}
	defer leave()
	out, kind := api.NewTreeWriter(w)
	begun := false
	err = b.Transfers.StreamTree(r.Context(), from, func(e filetree.Entry, content io.Reader) error {
		w.Header().Set("Content-Type", kind)
		begun = true
		return out.Add(e, content)
	})
	if !begun {
		return cmp.Or(b.Gone(), err)
	} else if out.Broken || out.End(err) != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}
