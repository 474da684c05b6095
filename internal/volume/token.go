package volume

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

const (
	secretFile = "token.seed"
	// TokenPrefix tells a volume's token from a key.
	TokenPrefix = "vol_"
)

func loadSecret(root *os.Root) ([]byte, error) {
	secret, err := root.ReadFile(secretFile)
	if errors.Is(err, fs.ErrNotExist) {
		tmp := scratchName()
		secret = []byte(rand.Text() + rand.Text())
		if err = cmp.Or(root.WriteFile(tmp, secret, 0o600), flush(root, tmp)); err == nil {
			err = root.Rename(tmp, secretFile)
		}
	}
	if err == nil && len(secret) < sha256.Size {
		err = fmt.Errorf("%s/%s is damaged: remove it, and have clients connect to their volumes again", root.Name(), secretFile)
	}
	return secret, err
}

// Token returns a key's token for one volume. It is derived, so it is stored nowhere and outlives a restart.
func (s *Store) Token(keyID, id string) string {
	mac := hmac.New(sha256.New, s.secret)
	fmt.Fprintf(mac, "%q%q", keyID, id)
	return fmt.Sprintf("%s%x_%s", TokenPrefix, mac.Sum(nil), keyID)
}

// Bearer returns the id of the key that got a token for this volume. The caller must check that the key is still good.
func (s *Store) Bearer(token, id string) (keyID string, ok bool) {
	_, keyID, _ = strings.Cut(strings.TrimPrefix(token, TokenPrefix), "_")
	return keyID, hmac.Equal([]byte(token), []byte(s.Token(keyID, id)))
}
