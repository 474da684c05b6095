package tenant

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"database/sql"
)

// Sealer returns a cipher for what the server stores that may hold a client's credentials. Its
// key comes from the seed, so a copy of a snapshot alone gives none away.
func (db *DB) Sealer() (cipher.AEAD, error) {
	var key []byte
	if err := db.change(func(*sql.Tx) error {
		seed, err := db.seed()
		if err == nil {
			key, err = hkdf.Key(sha256.New, seed, nil, "berm sealed notes", 32)
		}
		return err
	}); err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
