package tenant

import (
	"database/sql"
	"errors"

	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"
)

// A Sandbox is the row of one that has not ended.
type Sandbox struct {
	ID, Tenant, State string
	// Sealed is the rest of what the server knows of it.
	Sealed []byte
}

const (
	putSandbox = `INSERT INTO sandboxes (id, tenant, state, sealed) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET state = excluded.state, sealed = excluded.sealed`
	ownRecord = "INSERT INTO records (id, tenant) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING"
)

// A sandboxWriter has those statements prepared on one pool, since each create waits for them.
type sandboxWriter struct {
	pool     *sql.DB
	put, own *sql.Stmt
}

func newSandboxWriter(pool *sql.DB) (w sandboxWriter, err error) {
	w.pool = pool
	if w.put, err = pool.Prepare(putSandbox); err == nil {
		w.own, err = pool.Prepare(ownRecord)
	}
	return w, err
}

// PutSandbox stores a row, and notes whose its newest record is. That outlasts the process, and if durable, a power cut.
func (db *DB) PutSandbox(s Sandbox, record string, durable bool) error {
	w := db.writer
	if durable {
		w = db.syncedWriter
	}
	tx, err := w.pool.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has been committed, or the other error says more
	if _, err := tx.Stmt(w.put).Exec(s.ID, s.Tenant, s.State, s.Sealed); err != nil {
		return err
	}
	if _, err := tx.Stmt(w.own).Exec(record, s.Tenant); err != nil {
		return err
	}
	return tx.Commit()
}

// RemoveSandbox removes a row, if it is there.
func (db *DB) RemoveSandbox(id string) error {
	_, err := db.sql.Exec("DELETE FROM sandboxes WHERE id = $1", id)
	return err
}

// Sandboxes returns every row.
func (db *DB) Sandboxes() ([]Sandbox, error) {
	return collect(db, func(row scanner) (s Sandbox, err error) {
		err = row.Scan(&s.ID, &s.Tenant, &s.State, &s.Sealed)
		return s, err
	}, "SELECT id, tenant, state, sealed FROM sandboxes ORDER BY id")
}

// IsFull reports whether an error says that the database's disk is full.
func IsFull(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code() == sqlitelib.SQLITE_FULL
}
