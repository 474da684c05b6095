// Package audit keeps the record of what each task did, and verifies it.
//
// A task has a log, whose lines form a hash chain that ends in a signed seal.
// One ledger, a hash chain too, notes each task's opening, seal and pruning,
// so that a log can't vanish unnoticed. The bytes that went in and out are
// kept under their SHA-256 and shared between tasks.
//
// Writing trusts the caller to keep credentials out of events. Reading trusts
// nothing in the state folder, and returns its text unescaped, except in
// errors and problems. The signing key lies in that folder, so only a [Head]
// kept elsewhere holds its owner to the past.
//
// A writer can be killed at any moment, so the order of writes is part of the
// format: each state that a kill can leave differs from what tampering leaves.
package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// format is the version of the logs, the ledger, the key and heads.
const format = 1

// ErrNewer means that a later berm wrote something that this one can't read.
var ErrNewer = errors.New("upgrade berm to read it")

func newer(what string, version int) error {
	return fmt.Errorf("%s has format %d, which is newer than this berm's %d: %w", what, version, format, ErrNewer)
}

// DefaultHome returns berm's state folder, as an absolute path.
func DefaultHome() (string, error) {
	if home := os.Getenv("BERM_HOME"); home != "" {
		return filepath.Abs(home)
	}
	// The XDG specification says to ignore a relative path.
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "berm"), nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", errhint.With(fmt.Errorf("berm has nowhere to keep its records: %w", err),
			"Set BERM_HOME to a folder that you can write to.")
	}
	return filepath.Abs(filepath.Join(user, ".local", "state", "berm"))
}

// Store is the audit record in one state folder. It holds no descriptors, and
// any number of goroutines and processes may share the folder.
type Store struct {
	dir string
	// The key lies outside dir, so that a copy of the records can't sign.
	keyPath string
}

// Open returns the store in the state folder home. Nothing is created until
// the first task begins.
func Open(home string) (*Store, error) {
	if home == "" {
		return nil, errors.New("the audit record needs a state folder")
	}
	home, err := filepath.Abs(home)
	if err != nil {
		return nil, err
	}
	return &Store{dir: filepath.Join(home, "audit"), keyPath: KeyPath(home)}, nil
}

const logSuffix = ".jsonl"

func (s *Store) logPath(id string) string { return filepath.Join(s.dir, id+logSuffix) }
func (s *Store) ledgerPath() string       { return filepath.Join(s.dir, "ledger") }
func (s *Store) headPath() string         { return filepath.Join(s.dir, "ledger.head") }
func (s *Store) contentDir() string       { return filepath.Join(s.dir, "content") }
func (s *Store) partialDir() string       { return filepath.Join(s.dir, "partial") }

func (s *Store) unwritable(err error) error {
	if errors.Is(err, ErrNewer) {
		return err
	}
	return errhint.With(fmt.Errorf("the audit record can't be written, and berm does nothing unrecorded: %w", err),
		"Check that "+filepath.Dir(s.dir)+" is writable and has room, or set BERM_HOME to another folder.")
}

// KeyPath returns where the signing key is, or will be, in the state folder home.
func KeyPath(home string) string { return filepath.Join(home, "audit.key") }
