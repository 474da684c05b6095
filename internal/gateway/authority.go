package gateway

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// An authority signs for any host, and only one sandbox and its clones trust it.
type authority struct {
	key, leafKey *ecdsa.PrivateKey
	root         *x509.Certificate

	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

const maxIssued = 1024

// newAuthority takes up the given one, if that isn't nil.
func newAuthority(given *gatewayrpc.CertificateAuthority) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	leafKey, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err = errors.Join(err, leafErr); err != nil {
		return nil, err
	}
	if given != nil {
		a := &authority{leafKey: leafKey, issued: map[string]*tls.Certificate{}}
		block, _ := pem.Decode([]byte(given.Certificate))
		a.root, err = x509.ParseCertificate(cmp.Or(block, &pem.Block{}).Bytes)
		a.key, leafErr = x509.ParseECPrivateKey(given.Key)
		return a, errors.Join(err, leafErr)
	}
	// Python's strict mode wants the key usage, and the key identifiers that Go adds.
	root := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"berm"}, CommonName: "berm gateway " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0), // a snapshot may be kept that long
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	if err == nil {
		root, err = x509.ParseCertificate(der)
	}
	return &authority{key: key, leafKey: leafKey, root: root, issued: map[string]*tls.Certificate{}}, err
}

func (a *authority) export() (*gatewayrpc.CertificateAuthority, error) {
	key, err := x509.MarshalECPrivateKey(a.key)
	return &gatewayrpc.CertificateAuthority{Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw})), Key: key}, err
}

func (a *authority) certify(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.issued[host]; c != nil {
		return c, nil
	}
	leaf := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"berm"}, CommonName: clip(host, 64)},
		NotBefore: a.root.NotBefore, NotAfter: a.root.NotAfter, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		leaf.IPAddresses = []net.IP{ip}
	} else {
		leaf.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.root, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	if len(a.issued) == maxIssued {
		clear(a.issued)
	}
	a.issued[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	return a.issued[host], nil
}
