package source

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/image"
)

// A label is a name that an archive gives to one of its images.
type label struct {
	name, tag string
	content   string // the same for all the labels of one image
	index     int
}

// pick returns the index of the image that has a canonical name, or else of the only
// one that has its tag.
func pick(labels []label, wanted string) (int, error) {
	var names []string
	var tagged []label
	for _, l := range labels {
		if name, _ := image.Canonical(l.name); name == wanted {
			return l.index, nil
		}
		if l.tag == tagOf(wanted, "latest") {
			tagged = append(tagged, l)
		}
		names = append(names, l.name)
	}
	if tagged != nil && !slices.ContainsFunc(tagged, func(l label) bool { return l.content != tagged[0].content }) {
		return tagged[0].index, nil
	}
	return 0, errhint.With(fmt.Errorf("it holds several images: %.200q", names[:min(len(names), 20)]),
		"Import it under the name of the one that you want, or with a tag that only that one has.")
}

func tagOf(name, otherwise string) string {
	if i := strings.LastIndexByte(name, ':'); i > strings.LastIndexByte(name, '/') {
		return name[i+1:]
	}
	return otherwise
}
