package tenant

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/filelock"
)

// A Server is what a running one tells the other commands of its state folder.
type Server struct {
	URL string `json:"url"`
	// Tenant is the only one that it serves, or empty if it may serve several.
	Tenant string          `json:"tenant"`
	Policy json.RawMessage `json:"policy"`
}

// Why a state folder has no server to talk to.
var (
	ErrNotServing = errors.New("no server is running")
	ErrStarting   = errors.New("the server is still starting")
)

func serverPath(home string) string { return filepath.Join(home, "server.json") }

// A ServerLock keeps a state folder to one server. It is released when that process dies.
type ServerLock struct{ file *os.File }

// LockServer takes a state folder's lock.
func LockServer(home string) (*ServerLock, error) {
	f, err := os.OpenFile(serverPath(home), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := filelock.HoldVisibleLock(f); err != nil {
		f.Close()
		s, _ := Serving(home)
		return nil, errhint.With(fmt.Errorf("a server is already running on %s, at %s", home, cmp.Or(s.URL, "an address that it has yet to say")), "For a second one, set BERM_HOME to another folder.")
	}
	return &ServerLock{f}, f.Truncate(0)
}

// Announce says that the server is ready.
func (p *ServerLock) Announce(s Server) error { return json.NewEncoder(p.file).Encode(s) }

// Release frees the lock.
func (p *ServerLock) Release() error { return errors.Join(p.file.Truncate(0), p.file.Close()) }

// Serving returns what the server of a state folder has announced, or [ErrNotServing] or [ErrStarting].
func Serving(home string) (s Server, err error) {
	f, err := os.Open(serverPath(home))
	if errors.Is(err, os.ErrNotExist) {
		return s, ErrNotServing
	} else if err != nil {
		return s, err
	}
	defer f.Close()
	if occupied, err := filelock.HasVisibleLock(f); err != nil {
		return s, err
	} else if !occupied {
		return s, ErrNotServing
	} else if text, _ := io.ReadAll(f); json.Unmarshal(text, &s) != nil {
		return s, ErrStarting
	}
	return s, nil
}
