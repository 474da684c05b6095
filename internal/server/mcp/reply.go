package mcp

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// What one reply may hold. A model pays for each byte.
const (
	maxText     = 24_000 // of each section
	maxPictures = 8
	maxPicture  = 3_750_000 // 5 MB in base 64, which models' APIs take
)

// A reply is a tool's, in the making.
type reply struct {
	sections []*section
	pictures []sdk.Content
	notes    []string // berm's own words, which come last and apart
	failed   bool
}

// A section keeps the start and the end of a text: an error comes last.
type section struct {
	title string

	mu         sync.Mutex // a write may outlast its command
	head, tail []byte
	size       int64
}

func (r *reply) section(title string) *section {
	r.sections = append(r.sections, &section{title: title})
	return r.sections[len(r.sections)-1]
}

func (s *section) Write(p []byte) (int, error) {
	const half = maxText / 2
	s.mu.Lock()
	defer s.mu.Unlock()
	n := min(len(p), half-len(s.head))
	s.head, s.tail = append(s.head, p[:n]...), append(s.tail, p[max(n, len(p)-half):]...)
	s.tail, s.size = s.tail[max(0, len(s.tail)-half):], s.size+int64(len(p))
	return len(p), nil
}

// text returns what was kept, and how many bytes were not.
func (s *section) text() (text string, cut int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var gap string
	if cut = s.size - int64(len(s.head)+len(s.tail)); cut > 0 {
		gap = fmt.Sprintf("\n[... %d bytes cut ...]\n", cut)
	}
	return strings.ToValidUTF8(string(s.head)+gap+string(s.tail), "\ufffd"), cut
}

func (r *reply) note(text string) {
	if text != "" && !slices.Contains(r.notes, text) {
		r.notes = append(r.notes, text)
	}
}

func pictureType(data []byte) string {
	if kind := http.DetectContentType(data); slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

// picture adds one, and reports whether data was one.
func (r *reply) picture(data []byte) bool {
	switch kind := pictureType(data); {
	case kind == "":
		return false
	case len(data) > maxPicture:
		r.note(fmt.Sprintf("A picture was left out, as it has over %d bytes. Make it smaller.", maxPicture))
	case len(r.pictures) == maxPictures:
		r.note(fmt.Sprintf("Only the first %d pictures are shown.", maxPictures))
	default:
		r.pictures = append(r.pictures, &sdk.ImageContent{Data: data, MIMEType: kind})
	}
	return true
}

func (r *reply) result() *sdk.CallToolResult {
	var parts []string
	for _, s := range r.sections {
		text, cut := s.text()
		if cut > 0 {
			r.note(fmt.Sprintf("The %s was too long, so %d bytes were cut from its middle. Print less, or write it to a file and search or read that.",
				cmp.Or(s.title, "output"), cut))
		}
		if text != "" && s.title != "" {
			text = "[" + s.title + "]\n" + text
		}
		if text != "" {
			parts = append(parts, text)
		}
	}
	var content []sdk.Content
	if len(parts)+len(r.pictures)+len(r.notes) == 0 {
		parts = []string{"(no output)"}
	}
	if parts != nil {
		for i, part := range parts[:len(parts)-1] {
			parts[i] = strings.TrimSuffix(part, "\n")
		}
		content = append(content, &sdk.TextContent{Text: strings.Join(parts, "\n")})
	}
	if content = append(content, r.pictures...); r.notes != nil {
		content = append(content, &sdk.TextContent{Text: "berm: " + strings.Join(r.notes, "\nberm: ")})
	}
	return &sdk.CallToolResult{Content: content, IsError: r.failed}
}
