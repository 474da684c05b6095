package volume

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
)

const (
	secretFile = "token.seed"
	// TokenPrefix tells a volume's token from a key.
	TokenPrefix = "vol_"
)

func loadSecret(name string) ([]byte, error) {
	secret, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		secret = []byte(rand.Text() + rand.Text())
		err = atomicfile.Create(name, secret, 0o600)
	}
	if err == nil && len(secret) < sha256.Size {
		err = fmt.Errorf("%s is damaged: remove it, and have clients connect to their volumes again", name)
	}
	return secret, err
}

// Token returns a key's token for one volume. It is derived, so it is stored nowhere and outlives a restart.
func (s *Store) Token(keyID, id string) string {
	mac := hmac.New(sha256.New, s.secret)
	fmt.Fprintf(mac, "%q%q", keyID, id)
	return fmt.Sprintf("%s%x_%s", TokenPrefix, mac.Sum(nil), keyID)
}

// TokenKeyID returns the id of the key that got a token for this volume. The caller must check that the key is still good.
func (s *Store) TokenKeyID(token, id string) (keyID string, ok bool) {
	_, keyID, _ = strings.Cut(strings.TrimPrefix(token, TokenPrefix), "_")
	return keyID, hmac.Equal([]byte(token), []byte(s.Token(keyID, id)))
}
