// Package tenant keeps what a server knows between runs: its tenants, their keys, its
// sandboxes' states, and whose each record is. It is one SQLite file, which any number of processes may share.
//
// It trusts the state folder. A key is stored only as its hash.
package tenant

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // the driver

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// migrations take the database from each format to the next. Add to them; never change one.
var migrations = []string{`
	CREATE TABLE tenants (
		name TEXT PRIMARY KEY, policy TEXT, max_sandboxes INTEGER NOT NULL DEFAULT 0, max_memory INTEGER NOT NULL DEFAULT 0,
		budget_nano_usd INTEGER, budget_per TEXT NOT NULL DEFAULT 'day') STRICT;
	CREATE TABLE keys (
		id TEXT PRIMARY KEY, hash BLOB NOT NULL UNIQUE, tenant TEXT REFERENCES tenants, role TEXT NOT NULL,
		origin TEXT NOT NULL, label TEXT NOT NULL, created INTEGER NOT NULL, revoked INTEGER) STRICT;
	CREATE TABLE records (id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants) STRICT, WITHOUT ROWID;
	CREATE INDEX records_by_tenant ON records (tenant, id);`, `
	CREATE TABLE sandboxes (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, state TEXT NOT NULL, sealed BLOB NOT NULL) STRICT;`,
}

// A DB is safe for concurrent use.
type DB struct {
	home string
	// A commit on synced waits for the disk, and one on sql doesn't.
	sql, synced *sql.DB
	// Each request looks its key up, so that a revocation holds at once.
	byHash, byID *sql.Stmt
	// Each create uses this.
	byName *sql.Stmt

	writer, syncedWriter sandboxWriter
}

// Open opens the database in a state folder, after making or migrating it if need be.
func Open(home string) (*DB, error) {
	name := filepath.Join(home, "server.db")
	db, err := open(home, name)
	if err != nil {
		return nil, errhint.With(fmt.Errorf("can't open %s: %w", name, err), "It holds the server's tenants and keys. BERM_HOME names its folder.")
	}
	return db, nil
}

func open(home, name string) (db *DB, err error) {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return nil, err
	}
	if err := writable(home); err != nil {
		return nil, err
	}
	if err := create(name); err != nil {
		return nil, err
	}
	db = &DB{home: home, sql: connect(name, "normal", 4), synced: connect(name, "full", 1)}
	if err = db.migrate(); err == nil {
		db.byHash, err = db.sql.Prepare(selectKeys + "WHERE hash = ?")
	}
	if err == nil {
		db.byID, err = db.sql.Prepare(selectKeys + "WHERE id = ?")
	}
	if err == nil {
		db.byName, err = db.sql.Prepare(selectTenants + "WHERE name = ?")
	}
	if err == nil {
		db.writer, err = newSandboxWriter(db.sql)
	}
	if err == nil {
		db.syncedWriter, err = newSandboxWriter(db.synced)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func connect(name, synchronous string, connections int) *sql.DB {
	source := url.URL{Scheme: "file", Path: name,
		RawQuery: "mode=rw&_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=foreign_keys(1)&_pragma=synchronous(" + synchronous + ")"}
	pool, _ := sql.Open("sqlite", source.String()) // it fails only with no such driver
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	return pool
}

var errEmpty = errors.New("it is empty, as no database of berm's ever is, and has been left as it is. Restore it, or remove it to start with no tenant and no key")

// create makes the database if there is none. It appears with its tables, so an empty file is damage, and never a new one.
func create(name string) error {
	// One that is there isn't opened here, as closing it drops SQLite's locks.
	if info, err := os.Stat(name); err == nil && info.Size() == 0 {
		return errEmpty
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(name), ".server.db") // SQLite would let others read it
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	pool := connect(draft.Name(), "off", 1)
	_, err = pool.Exec(fmt.Sprint(strings.Join(migrations, ""), "PRAGMA user_version = ", len(migrations), "; PRAGMA journal_mode = wal"))
	if err := errors.Join(err, pool.Close()); err != nil {
		return err
	}
	content, err := io.ReadAll(draft)
	if err == nil {
		err = atomicfile.Create(name, content, 0o600)
	}
	if errors.Is(err, fs.ErrExist) { // another process was first
		return nil
	}
	return err
}

func (db *DB) migrate() error {
	var format int
	if err := db.sql.QueryRow("PRAGMA user_version").Scan(&format); err != nil || format == len(migrations) {
		return err
	}
	return db.change(func(tx *sql.Tx) error {
		if err := tx.QueryRow("PRAGMA user_version").Scan(&format); err != nil {
			return err
		} else if format == 0 {
			return errEmpty
		} else if format < 0 || format > len(migrations) {
			return fmt.Errorf("it has format %d, which is newer than this berm's %d: upgrade berm", format, len(migrations))
		}
		for _, step := range migrations[format:] {
			if _, err := tx.Exec(step); err != nil {
				return err
			}
		}
		_, err := tx.Exec(fmt.Sprint("PRAGMA user_version = ", len(migrations)))
		return err
	})
}

// change makes a transaction that outlasts a power cut, as a revocation must.
func (db *DB) change(do func(*sql.Tx) error) error {
	tx, err := db.synced.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has been committed, or do's error says more
	if err := do(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Close closes the database.
func (db *DB) Close() error { return errors.Join(db.synced.Close(), db.sql.Close()) }

// collect reads every row of a query.
func collect[T any](db *DB, scan func(scanner) (T, error), query string, args ...any) ([]T, error) {
	rows, err := db.sql.Query(query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		one, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

type scanner interface{ Scan(...any) error }

func scanText(row scanner) (text string, err error) { err = row.Scan(&text); return text, err }

// SetRecordOwner stores which tenant a record belongs to.
func (db *DB) SetRecordOwner(id, tenant string) error {
	_, err := db.writer.own.Exec(id, tenant)
	return err
}

// Records returns ids that sort before one, newest first. No tenant means all of them.
func (db *DB) Records(tenant, before string, limit int) ([]string, error) {
	if tenant == "" {
		return collect(db, scanText, "SELECT id FROM records WHERE id < ? ORDER BY id DESC LIMIT ?", before, limit)
	}
	return collect(db, scanText, "SELECT id FROM records WHERE tenant = ? AND id < ? ORDER BY id DESC LIMIT ?", tenant, before, limit)
}

// MayRead reports whether a record is one of the server's that a key may see.
func (db *DB) MayRead(k Key, id string) (bool, error) {
	owners, err := collect(db, scanText, "SELECT tenant FROM records WHERE id = ?", id)
	return len(owners) == 1 && k.Sees(owners[0]), err
}

func writable(dir string) error {
	probe, err := os.CreateTemp(dir, ".probe")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}
