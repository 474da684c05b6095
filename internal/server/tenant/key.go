package tenant

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// A Role is what a key is for. No key has both, so that none can approve its own calls.
type Role string

// The roles.
const (
	Agent    Role = "agent"    // makes and uses sandboxes
	Operator Role = "operator" // watches and kills them, and answers approvals
)

// Where a key came from.
const (
	created = "created"
	local   = "local"       // derived from the state folder's seed, so that it can be shown again
	given   = "environment" // BERM_API_KEY
)

// A Key is all that is known of one but its text.
type Key struct {
	ID string `json:"id"`
	// Tenant is empty for an operator of the whole server.
	Tenant  string     `json:"tenant"`
	Role    Role       `json:"role"`
	Origin  string     `json:"origin"`
	Label   string     `json:"label"`
	Created time.Time  `json:"created"`
	Revoked *time.Time `json:"revoked"`
}

// Sees reports whether the key may know of what a tenant has.
func (k Key) Sees(tenant string) bool {
	return k.Tenant == tenant || k.Tenant == "" && k.Role == Operator
}

// ErrBadKey is for a key that is unknown or revoked.
var ErrBadKey = errcode.Unauthenticated.Errorf("the key is unknown or has been revoked")

const selectKeys = "SELECT id, coalesce(tenant, ''), role, origin, label, created, revoked FROM keys "

func scanKey(row scanner) (k Key, err error) {
	var created int64
	var revoked *int64
	if err = row.Scan(&k.ID, &k.Tenant, &k.Role, &k.Origin, &k.Label, &created, &revoked); revoked != nil {
		k.Revoked = new(time.Unix(*revoked, 0).UTC())
	}
	k.Created = time.Unix(created, 0).UTC()
	return k, err
}

// A key has 160 random bits, so a quick hash is as good as a slow one.
func hash(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:]
}

// formatKey gives a key the form that older E2B SDKs insist on.
func formatKey(random []byte) string { return "e2b_" + hex.EncodeToString(random[:20]) }

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

func live(k Key, err error) (Key, error) {
	if errors.Is(err, sql.ErrNoRows) || err == nil && k.Revoked != nil {
		return Key{}, ErrBadKey
	}
	return k, err
}

// Authenticate returns the key that has this text.
func (db *DB) Authenticate(text string) (Key, error) {
	return live(scanKey(db.byHash.QueryRow(hash(text))))
}

// Key returns the key with this id, unless it has been revoked.
func (db *DB) Key(id string) (Key, error) { return live(scanKey(db.byID.QueryRow(id))) }

// Keys lists them all, oldest first.
func (db *DB) Keys() ([]Key, error) {
	return collect(db, scanKey, selectKeys+"ORDER BY created, rowid")
}

func newKey(tenant string, role Role, origin, label string) Key {
	return Key{ID: hex.EncodeToString(random(6)), Tenant: tenant, Role: role, Origin: origin, Label: label, Created: time.Now().UTC().Truncate(time.Second)}
}

func (db *DB) insert(tx *sql.Tx, k Key, text string) error {
	if k.Tenant != "" {
		if err := db.admit(tx, k.Tenant); err != nil {
			return err
		}
	}
	_, err := tx.Exec("INSERT INTO keys VALUES (?, ?, nullif(?, ''), ?, ?, ?, ?, NULL)", k.ID, hash(text), k.Tenant, k.Role, k.Origin, k.Label, k.Created.Unix())
	return err
}

// CreateKey makes a key, and its tenant if that is new. An agent's key with no tenant is
// the first tenant's. The text can't be had again.
func (db *DB) CreateKey(tenant string, role Role, label string) (k Key, text string, err error) {
	if role != Agent && role != Operator {
		return k, "", fmt.Errorf("a key's role is agent or operator, not %q", role)
	}
	text = formatKey(random(20))
	err = db.change(func(tx *sql.Tx) (err error) {
		if tenant == "" && role == Agent {
			tenant, err = first(tx)
		} else if tenant != "" {
			tenant, err = ParseName(tenant)
		}
		if k = newKey(tenant, role, created, label); err != nil {
			return err
		}
		return db.insert(tx, k, text)
	})
	return k, text, err
}

// LocalKey returns the state folder's own key for a role, which it makes if there is none.
// Its text is derived from a seed beside the database, so a copy of that alone gives nothing.
func (db *DB) LocalKey(role Role) (text string, err error) {
	err = db.change(func(tx *sql.Tx) error {
		seed, err := db.seed()
		if err != nil {
			return err
		}
		derive := func(id string) string {
			mac := hmac.New(sha256.New, seed)
			mac.Write([]byte(id))
			return formatKey(mac.Sum(nil))
		}
		var id string
		var stored []byte
		err = tx.QueryRow("SELECT id, hash FROM keys WHERE origin = ? AND role = ? AND revoked IS NULL ORDER BY rowid DESC", local, role).Scan(&id, &stored)
		if text = derive(id); err == nil && hmac.Equal(stored, hash(text)) || err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		k := newKey("", role, local, "")
		if role == Agent {
			if k.Tenant, err = first(tx); err != nil {
				return err
			}
		}
		text = derive(k.ID)
		return db.insert(tx, k, text)
	})
	return text, err
}

// seed must be called in a transaction, which keeps other processes out.
func (db *DB) seed() ([]byte, error) {
	const size = 32
	name := filepath.Join(db.home, "server.seed")
	seed, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		seed = random(size)
		err = atomicfile.Create(name, seed, 0o600)
	} else if err == nil && len(seed) != size {
		err = errhint.With(fmt.Errorf("%s is damaged: it has %d bytes, and not %d. It has been left as it is", name, len(seed), size),
			"Restore it. Without it no snapshot or paused sandbox opens; to give those up, remove it.")
	}
	return seed, err
}

// adopt makes the text of BERM_API_KEY the first tenant's key, in place of what that held
// before. Empty text only revokes that.
func (db *DB) adopt(text string) error {
	return db.change(func(tx *sql.Tx) error {
		if _, err := tx.Exec("DELETE FROM keys WHERE origin = ? AND revoked IS NULL AND hash != ?", given, hash(text)); err != nil || text == "" {
			return err
		}
		k, err := scanKey(tx.QueryRow(selectKeys+"WHERE hash = ?", hash(text)))
		switch {
		case err == nil && k.Revoked != nil:
			return errhint.With(fmt.Errorf("BERM_API_KEY holds the key %s, which has been revoked", k.ID), "Unset it, or give it another value.")
		case !errors.Is(err, sql.ErrNoRows):
			return err
		}
		tenant, err := first(tx)
		if err != nil {
			return err
		}
		return db.insert(tx, newKey(tenant, Agent, given, ""), text)
	})
}

// Revoke revokes a key, which is named by its id or by its text.
func (db *DB) Revoke(name string) (k Key, err error) {
	err = db.change(func(tx *sql.Tx) error {
		k, err = scanKey(tx.QueryRow(selectKeys+"WHERE id = lower(?) OR hash = ?", name, hash(name)))
		if errors.Is(err, sql.ErrNoRows) {
			return errhint.With(errors.New("there is no such key"), "See which there are: berm key ls")
		} else if err == nil {
			_, err = tx.Exec("UPDATE keys SET revoked = coalesce(revoked, ?) WHERE id = ?", time.Now().Unix(), k.ID)
		}
		return err
	})
	return k, err
}
