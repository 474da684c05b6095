package secret

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// Tokens are signed by hand, as a JOSE library would add X.509 and compression to every
// start of berm. The tests verify them with one.

const (
	jwtLife = 5 * time.Minute
	keyTag  = "berm-jwt-key-1:"
)

// KeyPath returns where the key that signs tokens is, or will be.
func KeyPath(home string) string { return filepath.Join(home, "jwt.key") }

// openKey makes the key if there is none.
func openKey(home string) (*ecdsa.PrivateKey, error) {
	name := KeyPath(home)
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeKey(name); err == nil {
			text, err = os.ReadFile(name)
		}
	}
	if err != nil {
		return nil, err
	}
	scalar, tagged := strings.CutPrefix(strings.TrimSpace(string(text)), keyTag)
	raw, _ := hex.DecodeString(scalar) // what is cut short isn't a key
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), raw)
	if !tagged || err != nil {
		return nil, errhint.With(fmt.Errorf("the key %s is damaged, or from a later berm", name),
			"Restore it, or remove it and give your servers the new `berm jwks`.")
	}
	return key, nil
}

func makeKey(name string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	raw, err := key.Bytes()
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o700)); err != nil {
		return err
	}
	if err := atomicfile.Create(name, []byte(keyTag+hex.EncodeToString(raw)+"\n"), 0o600); !errors.Is(err, fs.ErrExist) { // else another berm was quicker
		return err
	}
	return nil
}

func encode(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }

func encodeJSON(v map[string]any) string {
	text, _ := json.Marshal(v) // only strings and numbers
	return encode(text)
}

// publicJWK names the key by its thumbprint (RFC 7638).
func publicJWK(key *ecdsa.PrivateKey) map[string]any {
	point, _ := key.PublicKey.Bytes() // it has been parsed, so it is valid
	jwk := map[string]any{"crv": "P-256", "kty": "EC", "x": encode(point[1:33]), "y": encode(point[33:])}
	text, _ := json.Marshal(jwk) // in the order of its keys, as the thumbprint needs
	sum := sha256.Sum256(text)
	jwk["kid"], jwk["alg"], jwk["use"] = encode(sum[:]), "ES256", "sig"
	return jwk
}

// JWKS returns the keys that verify the tokens of the state folder home.
func JWKS(home string) (any, error) {
	key, err := openKey(home)
	if err != nil {
		return nil, err
	}
	return map[string]any{"keys": []any{publicJWK(key)}}, nil
}

// sign makes a token that ends with the secret's ttl, if not sooner.
func (v *Vault) sign(key *ecdsa.PrivateKey, audience string, ttl time.Duration) (string, time.Duration, error) {
	now, life := v.now(), jwtLife
	if ttl > 0 {
		life = min(life, v.began.Add(ttl).Sub(now)+time.Second) // exp is rounded down
	}
	signed := encodeJSON(map[string]any{"alg": "ES256", "typ": "JWT", "kid": publicJWK(key)["kid"]}) + "." +
		encodeJSON(map[string]any{"iss": "berm", "sub": v.task, "aud": audience, "iat": now.Unix(), "exp": now.Add(life).Unix(), "jti": rand.Text()})
	sum := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, key, sum[:])
	if err != nil {
		return "", 0, err
	}
	return signed + "." + encode(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)), life, nil
}
