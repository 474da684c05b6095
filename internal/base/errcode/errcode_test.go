package errcode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"
)

func TestTheOutermostCodeWins(t *testing.T) {
	t.Parallel()
	inner := NotFound.Errorf("no file")
	for want, err := range map[Code]error{
		NotFound: fmt.Errorf("reading: %w", inner),
		Conflict: Conflict.Errorf("not saved: %w", inner),
		Invalid:  errors.Join(errors.New("first"), Invalid.Errorf("second"), inner),
	} {
		if got := Of(err); got != want {
			t.Errorf("%q has the code %d, want %d", err, got, want)
		}
	}
}

func TestOnlyARequestsMissingFileIsNotFound(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(t.TempDir() + "/absent"); !errors.Is(err, fs.ErrNotExist) || Of(err) != Internal {
		t.Errorf("the host's error %q has the code %d", err, Of(err))
	}
	if !errors.Is(NotFound.Errorf("no file"), fs.ErrNotExist) || errors.Is(Ended.Errorf("closed"), fs.ErrNotExist) {
		t.Error("NotFound must match fs.ErrNotExist, and Ended must not")
	}
}
