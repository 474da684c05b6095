package api

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"

	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// A tree travels as multipart/mixed, with a part for each entry. This header of the part
// describes it, in the form of a URL's query, as a path may hold any bytes.
const entryHeader = "Berm-Entry"

var kinds = []string{filetree.File: "file", filetree.Dir: "dir", filetree.Symlink: "symlink", filetree.Skipped: "skipped"}

// A TreeWriter writes one. If it isn't ended, the reader finds the tree cut short.
type TreeWriter struct {
	parts *multipart.Writer
	// Broken says that a file is unfinished, so that nothing more may be written.
	Broken bool
}

// NewTreeWriter also returns the content type.
func NewTreeWriter(w io.Writer) (*TreeWriter, string) {
	parts := multipart.NewWriter(w)
	return &TreeWriter{parts: parts}, "multipart/mixed; boundary=" + parts.Boundary()
}

// Add is a [filetree.Sink].
func (t *TreeWriter) Add(e filetree.Entry, content io.Reader) error {
	fields := url.Values{"path": {e.Path}, "kind": {kinds[e.Kind]}, "mode": {fmt.Sprintf("%o", e.Mode.Perm())},
		"mtime": {strconv.FormatInt(e.ModTime, 10)}, "target": {e.Target}}
	part, err := t.parts.CreatePart(textproto.MIMEHeader{entryHeader: {fields.Encode()}})
	if err == nil {
		_, err = io.Copy(part, content)
	}
	t.Broken = err != nil
	return err
}

// End ends the tree, with the reason why it is incomplete if there is one.
func (t *TreeWriter) End(failure error) error {
	if failure != nil {
		if _, err := t.parts.CreatePart(textproto.MIMEHeader{entryHeader: {url.Values{"error": {failure.Error()}}.Encode()}}); err != nil {
			return err
		}
	}
	return t.parts.Close()
}

// ReadTree gives sink each entry of a body.
func ReadTree(body io.Reader, contentType string, sink filetree.Sink) error {
	_, params, _ := mime.ParseMediaType(contentType)
	if params["boundary"] == "" {
		return fmt.Errorf("a tree is sent as multipart/mixed: %w", fs.ErrInvalid)
	}
	for parts := multipart.NewReader(body, params["boundary"]); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a body that was cut wraps it
			return nil
		} else if err != nil {
			return fmt.Errorf("the tree was cut short, or is malformed (%s): %w", err.Error(), fs.ErrInvalid)
		}
		fields, _ := url.ParseQuery(part.Header.Get(entryHeader))
		if fields.Has("error") {
			return errors.New(fields.Get("error"))
		}
		kind := slices.Index(kinds, fields.Get("kind"))
		mode, err := strconv.ParseUint(fields.Get("mode"), 8, 9)
		if kind < 0 || err != nil || max(len(fields.Get("path")), len(fields.Get("target"))) > 2*filetree.MaxPath {
			return fmt.Errorf("a part of the tree lacks a well-formed %s header: %w", entryHeader, fs.ErrInvalid)
		}
		e := filetree.Entry{Path: fields.Get("path"), Kind: filetree.Kind(kind), Mode: fs.FileMode(mode), Target: fields.Get("target")}
		e.ModTime, _ = strconv.ParseInt(fields.Get("mtime"), 10, 64) // none means now
		if err := sink(e, part); err != nil {
			return err
		}
	}
}
