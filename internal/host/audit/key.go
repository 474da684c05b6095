package audit

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// Signatures are ECDSA on P-256, because each run signs once in a new process,
// and there Go's Ed25519 first spends over 2 ms on building a table.

func (s *Store) readKey() (*ecdsa.PrivateKey, error) {
	text, err := readAtMost(s.keyPath, 1024)
	if err != nil {
		return nil, err
	}
	scalar, err := cutTag(strings.TrimSpace(string(text)), "key")
	if errors.Is(err, ErrNewer) {
		return nil, fmt.Errorf("%s: %w", s.keyPath, err)
	}
	if raw, err := hex.DecodeString(scalar); err == nil {
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), raw); err == nil {
			return key, nil
		}
	}
	return nil, errhint.With(fmt.Errorf("the audit key %s is damaged", s.keyPath),
		"Restore it, or remove it to get a new one; earlier records then verify only with --key.")
}

// makeKey returns the key, after making it unless another process just has.
// The caller holds the ledger's lock.
func (s *Store) makeKey() (*ecdsa.PrivateKey, error) {
	if key, err := s.readKey(); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	raw, err := key.Bytes()
	if err != nil {
		return nil, err
	}
	// With a key, a ledger or a head that is missing means tampering, so those go to the disk first.
	if err := errors.Join(s.syncLedger(), syncFile(s.headPath()), atomicfile.SyncDir(s.dir)); err != nil {
		return nil, err
	}
	return key, atomicfile.Write(s.keyPath, []byte(tag("key")+hex.EncodeToString(raw)+"\n"), 0o600)
}

const signaturePrefix = `,"signature":"`

// sign ends body with a signature over it and the whole chain before it.
func sign(key *ecdsa.PrivateKey, prev digest, body []byte) ([]byte, error) {
	signed := prev.then(body)
	// Without a source of randomness the nonce is that of RFC 6979.
	der, err := key.Sign(nil, signed[:], crypto.SHA256)
	if err != nil {
		return nil, err
	}
	return append(base64.StdEncoding.AppendEncode(append(body, signaturePrefix...), der), '"'), nil
}

// A signature is what sign added to a line, and what it was made over.
type signature struct {
	signed digest
	der    []byte
}

// signatureOf returns a signature that no key made if line has none.
func signatureOf(prev digest, line []byte) signature {
	body, _, _ := splitLine(line)
	body, encoded, _ := bytes.Cut(body, []byte(signaturePrefix))
	der, err := base64.StdEncoding.AppendDecode(nil, bytes.TrimSuffix(encoded, []byte(`"`)))
	if err != nil {
		return signature{}
	}
	return signature{prev.then(body), der}
}

// A PublicKey checks seals and prunings.
type PublicKey struct{ key *ecdsa.PublicKey }

func (k *PublicKey) made(s signature) bool { return ecdsa.VerifyASN1(k.key, s.signed[:], s.der) }

// PublicKey returns the public half of the store's key.
func (s *Store) PublicKey() (*PublicKey, error) {
	key, err := s.readKey()
	if errors.Is(err, fs.ErrNotExist) {
		err = errhint.With(fmt.Errorf("there is no audit key: %w", err), "The first task makes it: berm run -- true")
	}
	if err != nil {
		return nil, err
	}
	return &PublicKey{&key.PublicKey}, nil
}

// spkiPrefix starts the SubjectPublicKeyInfo of every P-256 key. Spelling it
// out keeps crypto/x509, and its start-up cost, out of this package.
const spkiPrefix = "\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01" +
	"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00"

// PEM returns the key as a standard "PUBLIC KEY" block.
func (k *PublicKey) PEM() ([]byte, error) {
	point, err := k.key.Bytes()
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: append([]byte(spkiPrefix), point...)}), nil
}

// ParsePublicKey reads what [PublicKey.PEM] wrote, however an editor saved it.
func ParsePublicKey(text []byte) (*PublicKey, error) {
	_, encoded, _ := strings.Cut(visibleASCII(text), "-----BEGINPUBLICKEY-----")
	encoded, _, _ = strings.Cut(encoded, "-----")
	der, err := base64.StdEncoding.DecodeString(encoded)
	if point, ok := bytes.CutPrefix(der, []byte(spkiPrefix)); ok && err == nil {
		if key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), point); err == nil {
			return &PublicKey{key}, nil
		}
	}
	return nil, errhint.With(errors.New("this is not a P-256 public key in PEM"), "Give what this printed: berm audit key")
}
